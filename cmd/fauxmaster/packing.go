package main

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cmd/fauxmaster/internal/simulate"
	"borgcell/cmd/fauxmaster/internal/workload"
	"borgcell/cmd/internal/exit"
)

const (
	openbTrace  = "openb:NODES,PODS"
	googleTrace = "google2011:MACHINES,TASKS"
	swfTrace    = "swf:FILE"
	backupForm  = "BACKUP"

	maxSeeds = 1000

	baselinesHelp = `
The default policy is the schedulers of a real cell. The others are baselines,
which take jobs by priority and then as they came, and compare all machines:
  best-fit         the machine with the least left over
  least-allocated  the machine with the largest share of itself left over
  random           any machine that has room`
)

// packingOptions is the flags of fill, compact and replay.
type packingOptions struct {
	trace, policy, output string
	seeds                 int
	// forms is what trace may look like.
	forms    []string
	policies map[string]simulate.Policy
}

// bind makes command run an experiment and print its result.
func (o *packingOptions) bind(command *cobra.Command, run func(form string, paths []string, policy simulate.Policy) (fmt.Stringer, error)) *cobra.Command {
	if command.Args == nil {
		command.Args = cobra.NoArgs
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		form, paths, err := o.splitTrace(args)
		if err = cmp.Or(err, checkChoice("policy", o.policy, o.policies), checkChoice("output", o.output, outputs)); err != nil {
			return err
		}
		if o.seeds < 1 || o.seeds > maxSeeds {
			return exit.Errorf(exit.Usage, "--seeds: %d is not from 1 to %d", o.seeds, maxSeeds)
		}
		result, err := run(form, paths, o.policies[o.policy])
		if err != nil {
			return err
		}
		return outputs[o.output](command.OutOrStdout(), result, result.String())
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.trace, "trace", "", "the `TRACE`, plain or gzipped: "+strings.Join(o.forms, " or "))
	flags.StringVar(&o.policy, "policy", simulate.DefaultPolicy, "the `POLICY` that places tasks: "+names(o.policies))
	outputFlag(command, &o.output)
	return command
}

func (o *packingOptions) withSeeds(command *cobra.Command) *cobra.Command {
	command.Flags().IntVar(&o.seeds, "seeds", 10, "make `N` runs, each shuffled in its own way")
	return command
}

func (o *packingOptions) splitTrace(args []string) (form string, paths []string, err error) {
	if len(args) > 0 && o.trace != "" {
		return "", nil, exit.Errorf(exit.Usage, "give a backup or --trace, not both")
	} else if len(args) > 0 {
		return backupForm, args, nil
	}
	format, files, _ := strings.Cut(o.trace, ":")
	for _, form := range o.forms {
		count := 1 + strings.Count(form, ",")
		if paths = strings.SplitN(files, ",", count); strings.HasPrefix(form, format+":") && len(paths) == count && paths[0] != "" && paths[count-1] != "" {
			return form, paths, nil
		}
	}
	return "", nil, exit.Errorf(exit.Usage, "--trace: give %s", strings.Join(o.forms, " or "))
}

func fillCommand() *cobra.Command {
	o := &packingOptions{forms: []string{openbTrace}, policies: simulate.Policies}
	return o.withSeeds(o.bind(&cobra.Command{
		Use:   "fill --trace " + openbTrace,
		Short: "Fill a GPU cell one task at a time, and say how much of its GPUs got used",
		Long: `Fill a GPU cell one task at a time, and say how much of its GPUs got used.

The pods are shuffled, and copied or dropped at random until they ask for 130%
of the GPUs. None ever ends, and one that fits nowhere is taken down. The result
is the mean over the seeds.
` + baselinesHelp,
	}, func(_ string, paths []string, policy simulate.Policy) (fmt.Stringer, error) {
		trace, err := workload.ReadOpenB(paths[0], paths[1])
		if err != nil {
			return nil, err
		}
		return simulate.Fill(trace, policy, o.seeds)
	}))
}

func compactCommand() *cobra.Command {
	o := &packingOptions{forms: []string{googleTrace}, policies: simulate.Policies}
	return o.withSeeds(o.bind(&cobra.Command{
		Use:   "compact BACKUP | --trace " + googleTrace,
		Args:  cobra.MaximumNArgs(1),
		Short: "Find the fewest machines that hold a cell's tasks",
		Long: `Find the fewest machines that hold a cell's tasks.

The machines are shuffled, and the tasks are packed from scratch onto the first
so many. The bound is the fewest whose summed resources cover the requests. Both
are medians over the seeds.

Of a trace, those are the tasks that ran at time 0, and 0.2% may stay pending.
Of a backup they are all that were placed, at their limits, and none may. Pools,
constraints and volumes hold, and each job keeps as many domains to spread over.
` + baselinesHelp,
	}, func(form string, paths []string, policy simulate.Policy) (fmt.Stringer, error) {
		if form == backupForm {
			saved, err := readBackup(paths[0])
			if err != nil {
				return nil, err
			}
			return simulate.CompactCell(saved.Cell, timeOf(saved), policy, o.seeds)
		}
		trace, err := workload.ReadGoogleSnapshot(paths[0], paths[1])
		if err != nil {
			return nil, err
		}
		return simulate.Compact(trace, policy, o.seeds)
	}))
}

func replayCommand() *cobra.Command {
	const easy = "easy"
	o := &packingOptions{forms: []string{swfTrace, googleTrace}, policies: maps.Clone(simulate.Policies), seeds: 1}
	o.policies[easy] = simulate.EASY
	return o.bind(&cobra.Command{
		Use:   "replay --trace " + swfTrace + " | " + googleTrace,
		Short: "Run a trace's jobs at their times, and say how long they waited",
		Long: `Run a trace's jobs at their times, and say how long they waited.

Each user of the trace is an owner. In an swf trace each processor is a machine,
and each job a gang whose time_limit is the time that it asked for. Bounded
slowdown is (wait + run time) / run time, with the divisor at least 10 seconds
and the result at least 1.
` + baselinesHelp + `
  easy             for swf: first come, first served, with EASY backfill`,
	}, func(form string, paths []string, policy simulate.Policy) (_ fmt.Stringer, err error) {
		var trace *workload.Trace
		switch {
		case form == swfTrace:
			trace, err = workload.ReadSWF(paths[0])
		case o.policy == easy:
			err = exit.Errorf(exit.Usage, "--policy: easy needs to know how long jobs may run, which a google2011 trace does not say")
		default:
			trace, err = workload.ReadGoogle(paths[0], paths[1])
		}
		if err != nil {
			return nil, err
		}
		return simulate.Replay(trace, policy)
	})
}
