package verbs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/operate"
)

func (a *app) down() *cobra.Command {
	var detach, forget bool
	var timeout time.Duration
	verb := &cobra.Command{
		Use:   "down JOB...",
		Short: "Stop jobs",
		Long: `Stop jobs, and wait until their tasks have ended.

Each task gets SIGTERM, and SIGKILL after the job's grace. Logs stay readable.
A batch job that is down runs anew at the next up.`,
		SuggestFor:        []string{"stop", "kill", "delete", "cancel", "rm"},
		Args:              takesMany(jobOperand),
		ValidArgsFunction: a.completeEach(a.jobNames),
		RunE: a.connected(func(ctx context.Context, jobs []string) error {
			reply, err := operate.Call(ctx, a.session, a.session.Master.Stop, &api.StopRequest{RequestId: operate.NewRequestID(), Jobs: jobs})
			if err != nil {
				return err
			}
			if detach {
				for _, job := range reply.Jobs {
					a.console.Say("%s is stopping.", job)
				}
				return nil
			}
			return a.attend(ctx, timeout, func(ctx context.Context) error {
				if err := a.session.WaitStopped(ctx, reply.Jobs); err != nil || !forget {
					return err
				}
				_, err := operate.Call(ctx, a.session, a.session.Master.Stop, &api.StopRequest{RequestId: operate.NewRequestID(), Jobs: slices.Compact(slices.Sorted(slices.Values(reply.Jobs))), Forget: true})
				if err == nil {
					a.console.Say("Forgot %s.", strings.Join(reply.Jobs, ", "))
				}
				return err
			})
		}),
	}
	addDetach(verb, &detach, &timeout)
	verb.Flags().BoolVar(&forget, "forget", false, "then remove the jobs from the cell, with their results and outputs")
	verb.MarkFlagsMutuallyExclusive("detach", "forget")
	return verb
}

func (a *app) scale() *cobra.Command {
	var replicas uint32
	count := operand{"N, the number of tasks", func(text string) error {
		number, err := strconv.ParseUint(text, 10, 32)
		if err != nil || number > cell.MaxReplicas {
			return fmt.Errorf("%q is not a number of tasks: write one from 0 to %d", text, cell.MaxReplicas)
		}
		replicas = uint32(number)
		return nil
	}}
	var remove []uint32
	verb := &cobra.Command{
		Use:   "scale JOB {N | --remove INDEX,...}",
		Short: "Change how many tasks a job has, or allocs a set",
		Long: `Change how many tasks a job has.

The count stays through later ups, until the number in the job's file changes.
scale returns at once; 'borgcfg wait JOB' waits for the tasks.

A smaller count takes away the highest indexes. --remove takes away chosen tasks
of a service, and the rest keep their indexes. New tasks get the lowest that are free.`,
		Example: "  borgcfg scale workers 8\n  borgcfg scale workers --remove 2,5",
		Args: func(verb *cobra.Command, args []string) error {
			switch {
			case remove == nil:
				return takes(2, jobOperand, count)(verb, args)
			case len(args) > 1:
				return errors.New("give a number of tasks or --remove, not both")
			}
			return takes(1, jobOperand)(verb, args)
		},
		ValidArgsFunction: a.completeFirst(a.jobNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			reply, err := operate.Call(ctx, a.session, a.session.Master.Scale, &api.ScaleRequest{RequestId: operate.NewRequestID(), Job: args[0], Replicas: replicas, Remove: remove})
			switch {
			case err != nil:
				return err
			case reply.Before == reply.After:
				a.console.Say("%s already has %s.", reply.Job, cell.Count(replicas, "task"))
			default:
				a.console.Say("Scaled %s from %d to %s.", reply.Job, reply.Before, cell.Count(reply.After, "task"))
			}
			return nil
		}),
	}
	verb.Flags().Var(parsedFlag{"INDEX,...", func(text string) error {
		for word := range strings.SplitSeq(text, ",") {
			index, err := strconv.ParseUint(strings.TrimSpace(word), 10, 32)
			if err != nil {
				return fmt.Errorf("%q is not the index of a task", word)
			}
			remove = append(remove, uint32(index))
		}
		return nil
	}}, "remove", "the tasks that a service is to lose")
	return verb
}
