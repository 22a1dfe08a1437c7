package verbs

import (
	"context"

	"github.com/spf13/cobra"

	"borgcell/cmd/internal/operate"
)

func (a *app) logs() *cobra.Command {
	var options operate.LogOptions
	verb := &cobra.Command{
		Use:   "logs JOB[/INDEX]",
		Short: "Print the output of a task, or of all of a job's",
		Long: `Print the output of a task, or of all of a job's.

One task's output is passed on byte for byte. That of several comes in whole
lines, each starting with [INDEX]. What tasks wrote to standard error goes to
standard error. With -o json each line is one object: task, stream and text.`,
		Example:           "  borgcfg logs web -f\n  borgcfg logs crunch/17 --previous",
		SuggestFor:        []string{"tail"},
		Args:              takes(1, subjectOperand),
		ValidArgsFunction: a.completeFirst(a.subjectNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			options.Name, options.JSON = args[0], a.output.isJSON()
			return a.session.Logs(ctx, options)
		}),
	}
	verb.Flags().BoolVarP(&options.Follow, "follow", "f", false, "go on, through restarts, until the tasks have finished")
	verb.Flags().BoolVarP(&options.Previous, "previous", "p", false, "print the attempt before the latest")
	verb.Flags().StringVar(&options.Sidecar, "sidecar", "", "print the output of the sidecar of this `NAME`")
	verb.Flags().BoolVar(&options.Check, "check", false, "print what the command of a health check wrote when it last failed")
	verb.MarkFlagsMutuallyExclusive("follow", "previous")
	verb.MarkFlagsMutuallyExclusive("check", "follow")
	verb.MarkFlagsMutuallyExclusive("check", "sidecar")
	a.addOutput(verb)
	return verb
}
