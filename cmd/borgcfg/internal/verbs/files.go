package verbs

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell/jobfile"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

// withFile completes a verb whose argument is a job file. The file is read
// first, so that its problems can be seen without a cell.
func (a *app) withFile(verb *cobra.Command, act func(context.Context, *jobfile.File) error) *cobra.Command {
	vars := map[string]string{}
	verb.Flags().Var(pairsFlag(vars), "var", `a value for the file's var("KEY"); may be repeated`)
	verb.Args, verb.ValidArgsFunction = takes(1, fileOperand), completeJobFile
	verb.RunE = does(func(ctx context.Context, args []string) error {
		if len(args) == 0 { // Only diff lets it be left out.
			return act(ctx, nil)
		}
		file, err := interruptible(ctx, func() ([]*jobfile.File, error) { return operate.Load(a.console, vars, args[0]) })
		if err != nil {
			return err
		}
		return act(ctx, file[0])
	})
	return verb
}

// interruptible lets Ctrl-C end the wait for local work, such as packing, which the process then abandons.
func interruptible[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var result, nothing T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return nothing, context.Cause(ctx)
	}
}

func (a *app) up() *cobra.Command {
	var options operate.SubmitOptions
	var detach bool
	var timeout time.Duration
	verb := a.withFile(&cobra.Command{
		Use:   "up FILE",
		Short: "Make the cell run what a job file defines",
		Long: `Make the cell run what a job file defines. It is safe to repeat.

up shows what changes, asks before it disrupts running tasks, and then follows
progress until services are up and batch jobs have ended. Ctrl-C only detaches.
FILE is Starlark, or the JSON that render prints; - is standard input.`,
		Example:    "  borgcfg up web.borg\n  borgcfg up web.borg --var REPLICAS=5 --yes --timeout 5m",
		SuggestFor: []string{"apply", "submit", "deploy", "start", "create"},
	}, func(ctx context.Context, file *jobfile.File) error {
		if err := a.connect(); err != nil {
			return err
		}
		began := time.Now()
		changes, err := a.session.Submit(ctx, file, options)
		if err != nil {
			return err
		}
		if detach {
			a.console.Say("Submitted.")
			return nil
		}
		defer a.session.TellEvictions(ctx, changes, began)
		return a.attend(ctx, timeout, func(ctx context.Context) error { return a.session.FollowChanges(ctx, changes) })
	})
	verb.Flags().BoolVarP(&options.Yes, "yes", "y", false, "disrupt running tasks without asking")
	verb.Flags().BoolVar(&options.Replace, "replace", false, "stop a batch job that has changed while it runs, and run it anew")
	verb.Flags().BoolVar(&options.Prune, "prune", false, "stop the jobs that this file defined before and no longer does")
	addDetach(verb, &detach, &timeout)
	return verb
}

func addDetach(verb *cobra.Command, detach *bool, timeout *time.Duration) {
	verb.Flags().BoolVarP(detach, "detach", "d", false, "return as soon as the cell has accepted it")
	addTimeout(verb, timeout)
	verb.MarkFlagsMutuallyExclusive("detach", "timeout")
}

// attend follows work that goes on in the cell whether or not anyone is watching.
func (a *app) attend(ctx context.Context, timeout time.Duration, follow func(context.Context) error) error {
	ctx, cancel := operate.WithTimeout(ctx, timeout)
	defer cancel()
	err := follow(ctx)
	if errors.Is(err, context.Canceled) {
		a.console.Say("Detached. The cell carries on: see borgcfg status.")
		return exit.Silently(exit.Interrupted)
	}
	return err
}

func (a *app) render() *cobra.Command {
	verb := a.withFile(&cobra.Command{
		Use:        "render FILE",
		Short:      "Check a job file and print its JSON; needs no cell",
		SuggestFor: []string{"validate", "check", "lint"},
	}, func(_ context.Context, file *jobfile.File) error {
		rendered, err := jobfile.Render(file.Spec)
		if err == nil {
			_, err = a.console.Out.Write(rendered)
		}
		return err
	})
	addChoice(verb, new(format), "output", "o", "format of the output, of which there is one", "json")
	return verb
}
