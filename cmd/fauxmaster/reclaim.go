package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cmd/fauxmaster/internal/usage"
	"borgcell/cmd/internal/exit"
)

type reclaimOptions struct{ trace, policy, output string }

var resultWriters = map[string]func(io.Writer, usage.Result) error{"text": writeTable, "json": writeJSON}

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
	flags.StringVarP(&o.output, "output", "o", "text", "the `FORMAT` of the output: "+names(resultWriters))
	return command
}

func (o *reclaimOptions) run(out io.Writer) error {
	format, path, _ := strings.Cut(o.trace, ":")
	read, policy, write := usage.Formats[format], usage.Policies[o.policy], resultWriters[o.output]
	switch {
	case read == nil || path == "":
		return exit.Errorf(exit.Usage, "--trace: give FORMAT:FILE, where FORMAT is one of %s", names(usage.Formats))
	case policy == nil:
		return exit.Errorf(exit.Usage, "--policy: %q is not one of %s", o.policy, names(usage.Policies))
	case write == nil:
		return exit.Errorf(exit.Usage, "--output: %q is not one of %s", o.output, names(resultWriters))
	}
	trace, err := read(path)
	if err != nil {
		return fmt.Errorf("cannot read the %s trace: %w", format, err)
	}
	return write(out, usage.Replay(trace, policy))
}

func names[V any](choices map[string]V) string {
	return strings.Join(slices.Sorted(maps.Keys(choices)), ", ")
}

func writeTable(out io.Writer, result usage.Result) error {
	const row = "%-8s  %9.3f  %9.3f%%\n"
	_, err := fmt.Fprintf(out, "RESOURCE  RECLAIMED  VIOLATIONS\n"+row+row,
		"cpu", result.CPU.Reclaimed, 100*result.CPU.Violations, "ram", result.RAM.Reclaimed, 100*result.RAM.Violations)
	return err
}

func writeJSON(out io.Writer, result usage.Result) error { return json.NewEncoder(out).Encode(result) }
