package operate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/jobfile"
)

// SubmitOptions says what the user has agreed to.
type SubmitOptions struct {
	// Yes disrupts running tasks without asking.
	Yes bool
	// Replace stops batch jobs that have changed while they run.
	Replace bool
	// Prune stops the jobs that the file no longer defines.
	Prune bool
}

// Plan names the cell, and returns what submitting the file would change there.
func (s *Session) Plan(ctx context.Context, file *jobfile.File, prune bool) ([]*api.JobChange, error) {
	if !s.named {
		about, err := Call(ctx, s, s.Master.Describe, &api.DescribeRequest{})
		if err != nil {
			return nil, err
		}
		s.Console.Say("Cell %s%s, as %s", about.Cell, s.where(), about.User)
		s.named = true
	}
	from, err := source(file)
	if err != nil {
		return nil, err
	}
	reply, err := Call(ctx, s, s.Master.Submit, &api.SubmitRequest{File: file.Spec, Source: from, DryRun: true, Prune: prune})
	return reply.GetChanges(), err
}

// Submit shows what the file changes, gets consent to any disruption, and submits it with its packages.
func (s *Session) Submit(ctx context.Context, file *jobfile.File, options SubmitOptions) ([]*api.JobChange, error) {
	plan, err := s.Plan(ctx, file, options.Prune)
	if err != nil {
		return nil, err
	}
	if err := WritePlan(s.Console.Err, plan, false); err != nil {
		return nil, err
	}
	disrupt, err := s.consent(ctx, plan, options, func() { s.warn(ctx, file, plan, options.Prune) })
	if err != nil {
		return nil, err
	}
	keepPins(file.Spec, plan)
	if err := s.Upload(ctx, file); err != nil {
		return nil, err
	}
	from, err := source(file)
	if err != nil {
		return nil, err
	}
	reply, err := Call(ctx, s, s.Master.Submit, &api.SubmitRequest{
		RequestId: NewRequestID(), File: file.Spec, Source: from,
		AllowDisruption: disrupt, Replace: options.Replace, Prune: options.Prune,
	})
	return reply.GetChanges(), err
}

// consent reports whether running tasks may be disrupted, or fails if the plan needs what the user has not allowed.
func (s *Session) consent(ctx context.Context, plan []*api.JobChange, options SubmitOptions, beforeAsking func()) (bool, error) {
	var disrupted uint32
	var running []string
	for _, change := range plan {
		if change.Action != api.JobChange_ORPHAN {
			disrupted += change.Disrupted
		}
		if change.Action == api.JobChange_REPLACE {
			running = append(running, change.Name)
		}
	}
	mustAsk := disrupted > 0 && !options.Yes
	if len(running) > 0 && !options.Replace {
		flags := "--replace"
		if mustAsk && !s.Console.CanAsk() {
			flags += " --yes"
		}
		return false, fmt.Errorf("nothing was submitted: %s has changed and is still running; pass %s to stop it and run it anew", strings.Join(running, ", "), flags)
	}
	if !mustAsk {
		return options.Yes, nil
	}
	effect := "stops or restarts " + cell.Count(disrupted, "running task")
	if !s.Console.CanAsk() {
		return false, fmt.Errorf("nothing was submitted: this %s, and there is no terminal to ask; pass --yes to go ahead", effect)
	}
	beforeAsking()
	agreed, err := s.Console.Confirm(ctx, "This "+effect+". Go ahead?")
	if err == nil && !agreed {
		err = errors.New("nothing was submitted")
	}
	return agreed, err
}
