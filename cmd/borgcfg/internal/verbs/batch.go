package verbs

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
)

func (a *app) rerun() *cobra.Command {
	var failed, detach bool
	var timeout time.Duration
	verb := &cobra.Command{
		Use:   "rerun JOB",
		Short: "Run a batch job again, or only its tasks that failed",
		Long: `Run a batch job again, as it was submitted, and follow it as up does.

With --failed, tasks that have succeeded keep their results and outputs, and the
rest get their retries anew. Without it, the outputs of the last run are dropped.
Jobs that were cancelled because this one failed wait for it again.`,
		SuggestFor: []string{"retry", "requeue", "resubmit"},
		Args:       takes(1, jobOperand), ValidArgsFunction: a.completeFirst(a.jobNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			jobs, err := a.session.Rerun(ctx, args[0], failed)
			if err != nil || detach {
				return err
			}
			return a.attend(ctx, timeout, func(ctx context.Context) error { return a.session.FollowJobs(ctx, jobs) })
		}),
	}
	verb.Flags().BoolVar(&failed, "failed", false, "run only the tasks that have not succeeded")
	addDetach(verb, &detach, &timeout)
	return verb
}

func (a *app) cp() *cobra.Command {
	var subject, part string
	source := operand{"JOB[/INDEX][:PATH]", func(text string) error {
		subject, part, _ = strings.Cut(text, ":")
		if _, err := cell.ParseName(subject, ""); err != nil {
			return fmt.Errorf("cp copies from a job or a task, and not to one: %w", err)
		}
		if part == "" {
			return nil
		} else if part = path.Clean(part); part == "." {
			return nil
		}
		return cell.CheckLocalPath(part)
	}}
	destination := operand{"DESTINATION", func(text string) error {
		if text == "" {
			return errors.New("the destination is empty: write . for this folder")
		}
		return nil
	}}
	return &cobra.Command{
		Use:   "cp JOB[/INDEX][:PATH] DESTINATION",
		Short: "Fetch a job's outputs, or files from a task's folder",
		Long: `Fetch a job's outputs, or files from a task's folder.

Without PATH it fetches all declared outputs. Those of a job with several tasks
go in DESTINATION/INDEX. A PATH that is not among the collected outputs is read
from one task's folder, while it runs or for as long as its machine keeps that.
The destination - writes the files one after another to standard output.`,
		Example:    "  borgcfg cp render frames/\n  borgcfg cp reduce:counts.txt -\n  borgcfg cp web/0:debug.log .",
		SuggestFor: []string{"copy", "fetch", "download"},
		Args:       takes(2, source, destination),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			name, err := cell.ParseName(subject, a.user)
			if err != nil {
				return err
			}
			return a.session.Copy(ctx, name, part, args[1])
		}),
	}
}
