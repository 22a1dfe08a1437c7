package verbs

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cmd/internal/operate"
)

// An operand checks one positional argument.
type operand struct {
	name  string
	check func(text string) error
}

var (
	fileOperand    = operand{"FILE", anything}
	machineOperand = operand{"MACHINE", cell.CheckMachineName}
	subjectOperand = operand{"JOB or JOB/INDEX", func(text string) error {
		_, err := cell.ParseName(text, "")
		return err
	}}
	jobOperand = operand{"JOB", func(text string) error {
		if strings.HasSuffix(text, ".borg") {
			return fmt.Errorf("%s is a file: give the name of a job, as 'borgcfg get jobs' lists them", text)
		}
		name, err := cell.ParseName(text, "")
		if err == nil && name.IsTask {
			return fmt.Errorf("%s is a task: give the name of its job, %s", text, strings.TrimPrefix(name.JobName(), "/"))
		}
		return err
	}}
)

func anything(string) error { return nil }

// nonEmpty is an operand that only the cell can check further.
func nonEmpty(name string) operand {
	return operand{name, func(text string) error {
		if text == "" {
			return fmt.Errorf("the %s is empty", name)
		}
		return nil
	}}
}

// takes checks that the first few operands are given, and no more than all of them.
func takes(required int, operands ...operand) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < required {
			return fmt.Errorf("missing %s", operands[len(args)].name)
		}
		if len(args) > len(operands) {
			return fmt.Errorf("unexpected argument %q", args[len(operands)])
		}
		for i, arg := range args {
			if err := operands[i].check(arg); err != nil {
				return err
			}
		}
		return nil
	}
}

// takesMany checks for all the operands, of which the last may be repeated.
func takesMany(operands ...operand) cobra.PositionalArgs {
	return func(verb *cobra.Command, args []string) error {
		repeats := slices.Repeat(operands[len(operands)-1:], max(0, len(args)-len(operands)))
		return takes(len(operands), slices.Concat(operands, repeats)...)(verb, args)
	}
}

// fullName adds the user as owner to a name that an operand has checked.
func (a *app) fullName(job string) string {
	name, _ := cell.ParseName(job, a.user)
	return name.JobName()
}

// A parsedFlag is a flag whose text is checked as it is read.
type parsedFlag struct {
	placeholder string
	set         func(text string) error
}

func (f parsedFlag) Set(text string) error { return f.set(text) }
func (f parsedFlag) Type() string          { return f.placeholder }
func (f parsedFlag) String() string        { return "" }

func flagOf[T any](target *T, placeholder string, parse func(string) (T, error)) parsedFlag {
	return parsedFlag{placeholder, func(text string) (err error) {
		*target, err = parse(text)
		return err
	}}
}

// checkedFlag takes text as it is, if that passes a check.
func checkedFlag(target *string, placeholder string, check func(string) error) parsedFlag {
	return flagOf(target, placeholder, func(text string) (string, error) { return text, check(text) })
}

// durationFlag leaves its target nil unless it is given.
func durationFlag(target **durationpb.Duration) parsedFlag {
	return flagOf(target, "DURATION", parsePositiveDuration)
}

func parsePositiveDuration(text string) (*durationpb.Duration, error) {
	duration, err := cell.ParseDuration(text)
	if err == nil && duration == 0 {
		err = errors.New("must be more than zero")
	}
	return durationpb.New(duration), err
}

// momentFlag leaves its target nil unless it is given.
func momentFlag(target **timestamppb.Timestamp, now time.Time) parsedFlag {
	return flagOf(target, "TIME", func(text string) (*timestamppb.Timestamp, error) {
		at, err := cell.ParseMoment(text, now)
		return timestamppb.New(at), err
	})
}

// limitFlag sets one of the limits, and leaves it absent unless it is given.
func limitFlag(limits *cell.Limits, d cell.Dimension, parse func(string) (int64, error)) parsedFlag {
	return parsedFlag{placeholderOf(d), func(text string) error {
		limit, err := parse(text)
		limits.Set(d, &limit)
		return err
	}}
}

func placeholderOf(d cell.Dimension) string {
	return [cell.Dimensions]string{cell.CPU: "CORES", cell.RAM: "SIZE", cell.Disk: "SIZE", cell.GPU: "DEVICES"}[d]
}

// pairsFlag gathers KEY=VALUE flags. Commas and quotes in a value mean nothing.
func pairsFlag(pairs map[string]string) parsedFlag {
	return parsedFlag{"KEY=VALUE", func(text string) error { return operate.AddPair(pairs, text) }}
}

func addChoice[T ~string](verb *cobra.Command, target *T, name, shorthand, usage string, choices ...string) {
	verb.PersistentFlags().VarP(flagOf(target, strings.Join(choices, "|"), func(text string) (T, error) {
		return T(text), oneOf(choices)(text)
	}), name, shorthand, usage)
	completeFlag(verb, name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func oneOf(choices []string) func(string) error {
	return func(text string) error {
		if !slices.Contains(choices, text) {
			return fmt.Errorf("%q is not one of: %s", text, strings.Join(choices, ", "))
		}
		return nil
	}
}

type format string

func (f format) isJSON() bool { return f == "json" }

func (a *app) addOutput(verb *cobra.Command) {
	addChoice(verb, &a.output, "output", "o", "format of the output (default text)", "text", "json")
}

func addTimeout(verb *cobra.Command, target *time.Duration) {
	verb.Flags().Var(flagOf(target, "DURATION", cell.ParseDuration), "timeout", "stop waiting after this long, with exit status 4")
}
