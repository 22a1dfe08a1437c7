package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cmd/fauxmaster/internal/usage"
	"borgcell/cmd/internal/exit"
)

type reclaimOptions struct{ trace, policy, output string }

func reclaimCommand() *cobra.Command {
	var o reclaimOptions
	command := &cobra.Command{
		Use:   "reclaim --trace FORMAT:FILE",
		Short: "Replay a usage trace through the borglet's reservation estimator",
		Long: `Replay a usage trace through the borglet's reservation estimator.

Tasks go ten to a machine, and each step's reservation is set from earlier
samples. Reclaimed is the share of the limits that was not reserved. Violations
is the share of machine-steps whose usage exceeded the reservation.

The other policies are baselines:
  foresight      exactly what will be used
  fixed-margins  the last usage, plus 40% of the CPU limit and 35% of the RAM limit
  days-peak      1.1 times the machine's peak in the last day, plus 5% of the limit`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return o.run(command.OutOrStdout()) },
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.trace, "trace", "", "the trace, plain or gzipped, as `FORMAT:FILE`; the formats are "+names(usage.Formats))
	flags.StringVar(&o.policy, "policy", usage.DefaultPolicy, "the `POLICY` that sets reservations: "+names(usage.Policies))
	outputFlag(command, &o.output)
	return command
}

func (o *reclaimOptions) run(out io.Writer) error {
	format, path, _ := strings.Cut(o.trace, ":")
	read := usage.Formats[format]
	if read == nil || path == "" {
		return exit.Errorf(exit.Usage, "--trace: give FORMAT:FILE, where FORMAT is one of %s", names(usage.Formats))
	}
	if err := cmp.Or(checkChoice("policy", o.policy, usage.Policies), checkChoice("output", o.output, outputs)); err != nil {
		return err
	}
	trace, err := read(path)
	if err != nil {
		return fmt.Errorf("cannot read the %s trace: %w", format, err)
	}
	result := usage.Replay(trace, usage.Policies[o.policy])
	return outputs[o.output](out, result, reclaimTable(result))
}

func reclaimTable(result usage.Result) string {
	const row = "%-8s  %9.3f  %9.3f%%\n"
	return fmt.Sprintf("RESOURCE  RECLAIMED  VIOLATIONS\n"+row+row,
		"cpu", result.CPU.Reclaimed, 100*result.CPU.Violations, "ram", result.RAM.Reclaimed, 100*result.RAM.Violations)
}
