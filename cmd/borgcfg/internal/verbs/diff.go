package verbs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"borgcell/cell/api"
	"borgcell/cell/jobfile"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
	"borgcell/constraints"
)

type diffOptions struct {
	prune, planOnly bool
	machines        api.WhatIfRequest
}

func (o *diffOptions) aboutMachines() bool { return len(o.machines.Drain)+len(o.machines.Lose) > 0 }

func (a *app) diff() *cobra.Command {
	o := &diffOptions{}
	verb := a.withFile(&cobra.Command{
		Use:   "diff [FILE] [--drain MACHINE] [--lose CEL]",
		Short: "Show what up, a drain or a loss would do, and change nothing",
		Long: `Show what up, a drain or a loss would do, and change nothing.

The master runs its schedulers on a copy of the cell, and says whether the jobs
would fit, whom they would evict, how many more would fit, and what would move,
stay pending or fall below its budget. The file and the flags combine.`,
		Example:    "  borgcfg diff web.borg\n  borgcfg diff --drain m7 --drain m8\n  borgcfg diff web.borg --lose 'attrs.zone == \"b\"'",
		SuggestFor: []string{"plan", "whatif", "what-if", "simulate"},
	}, func(ctx context.Context, file *jobfile.File) error { return a.showDiff(ctx, file, o) })
	verb.Args = func(verb *cobra.Command, args []string) error {
		switch {
		case !o.aboutMachines():
			return takes(1, fileOperand)(verb, args)
		case o.planOnly:
			return errors.New("--plan-only simulates nothing, so it takes no --drain or --lose")
		case len(args) == 0 && (o.prune || verb.Flags().Changed("var")):
			return errors.New("--prune and --var need a FILE")
		}
		return takes(0, fileOperand)(verb, args)
	}
	listFlag := func(placeholder string, list *[]string, check func(string) error) parsedFlag {
		return parsedFlag{placeholder, func(text string) error {
			*list = append(*list, text)
			return check(text)
		}}
	}
	verb.Flags().BoolVar(&o.prune, "prune", false, "show what up --prune would change")
	verb.Flags().Var(listFlag("MACHINE", &o.machines.Drain, machineOperand.check), "drain", "as if this machine were drained; may be repeated")
	verb.Flags().Var(listFlag("CEL", &o.machines.Lose, constraints.Check), "lose", "as if the machines that match this constraint were lost; may be repeated")
	verb.Flags().BoolVar(&o.planOnly, "plan-only", false, "show the changes to the jobs, and simulate nothing")
	a.addOutput(verb)
	return verb
}

func (a *app) showDiff(ctx context.Context, file *jobfile.File, o *diffOptions) (err error) {
	if err := a.connect(); err != nil {
		return err
	}
	var plan []*api.JobChange
	if file != nil {
		if plan, err = a.session.Plan(ctx, file, o.prune); err != nil {
			return err
		}
	}
	if !a.output.isJSON() {
		if err := operate.WritePlan(a.console.Out, plan, true); err != nil {
			return err
		}
	}
	var reply *api.WhatIfReply
	if !o.planOnly {
		reply, err = a.session.WhatIf(ctx, &o.machines, file, plan, o.prune)
	}
	switch {
	case err != nil && (o.aboutMachines() || ctx.Err() != nil):
		return err
	case err != nil: // The plan is an answer by itself.
		a.console.Say("Could not simulate it: %s", exit.Message(err))
	}
	return a.writeForecast(plan, reply, o)
}

// writeForecast follows the plan. The reply may be nil.
func (a *app) writeForecast(plan []*api.JobChange, reply *api.WhatIfReply, o *diffOptions) error {
	report, out := view.WhatIfReport{Reply: reply}, a.console.Out
	switch {
	case a.output.isJSON() && o.aboutMachines():
		return view.WriteJSON(out, report)
	case a.output.isJSON():
		for i, forecast := range reply.GetJobs() {
			plan[i].Forecast = forecast
		}
		return view.WriteJSON(out, view.Array(plan))
	case reply == nil:
		return nil
	case !o.aboutMachines() && !slices.ContainsFunc(plan, func(change *api.JobChange) bool { return change.Action != api.JobChange_UNCHANGED }):
		// A script that looks for drift is to find nothing but the plan.
		out = a.console.Err
	}
	if len(plan) > 0 {
		if _, err := fmt.Fprintln(out); err != nil {
			return err
		}
	}
	return report.Write(out)
}
