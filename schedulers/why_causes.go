package schedulers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/constraints"
	"borgcell/state"
)

func (s *survey) causes() []*api.Explanation_Cause {
	var causes []*api.Explanation_Cause
	for refusal, tally := range s.first {
		word, sentence := s.sentence(refusal)
		causes = append(causes, &api.Explanation_Cause{Cause: word, Machines: uint32(tally.machines), Sentence: sentence})
	}
	slices.SortFunc(causes, func(a, b *api.Explanation_Cause) int {
		return cmp.Or(cmp.Compare(b.Machines, a.Machines), cmp.Compare(a.Sentence, b.Sentence))
	})
	return causes
}

func (s *survey) sentence(refusal state.Refusal) (word, sentence string) {
	word, predicate := s.describeCause(refusal, s.first[refusal])
	return word, cell.Count(s.first[refusal].machines, "machine") + " " + predicate + "."
}

// describeCause returns a cause's stable word, and what to say of the machines that it rules out.
func (s *survey) describeCause(refusal state.Refusal, t *tally) (word, predicate string) {
	verb := func(one, many string) string { return plural(t.machines, one, many) }
	example := func(detail string) string { return fmt.Sprintf(" (%s: %s)", t.example.Name, detail) }
	switch refusal.Cause {
	case state.OtherPool:
		if pool := s.job.Class.Pool; pool != "" {
			return "pool", verb("is", "are") + " not in the pool " + pool
		}
		return "pool", verb("is", "are") + " kept for a pool, such as " + t.example.Info.Pool
	case state.Barred:
		return "pool", fmt.Sprintf("%s in the pool %s, which %s may not use", verb("is", "are"), s.job.Class.Pool, s.job.Class.Owner)
	case state.Held:
		return "held", verb("holds its", "hold their") + " free room for a job that goes first" + example(t.example.Holder.Name)
	case state.QueueFull:
		return "queue", verb("has a full queue", "have full queues")
	case state.Unreachable:
		return "unreachable", verb("is", "are") + " unreachable"
	case state.Draining:
		return "draining", verb("is", "are") + " draining or drained"
	case state.NotBeside:
		if other := s.cell.JobNamed(refusal.Neighbour.Job); other != nil && other.Shuns(s.job) {
			return "beside", "can have no task of " + other.Name + " beside it, since that job must be away from this one"
		}
		return "beside", verb("has", "have") + " no task of " + refusal.Neighbour.Job + ", which it must be beside"
	case state.NotAway:
		return "away_from", verb("has", "have") + " a task of " + refusal.Neighbour.Job + ", which it must be away from"
	case state.Condition:
		return "condition", verb("takes", "take") + " no new tasks" + example(t.example.Info.Condition)
	case state.Quarantined:
		return "quarantined", verb("is", "are") + " quarantined for failing to start tasks" + example(t.example.LastFault)
	case state.OtherOwner:
		return "owner", verb("serves", "serve") + " another owner alone, for want of root"
	case state.NoRuntime:
		return "runtime", "cannot run containers" + example(cmp.Or(t.example.Info.NoRuntime, "it has no runtime"))
	case state.OtherArchitecture:
		return "architecture", verb("is", "are") + " not " + strings.Join(s.job.Class.Architectures, " or ") + ", which the image is built for"
	case state.Unmatched:
		text := "`" + refusal.Constraint.Text + "`"
		switch missing := refusal.Constraint.MissingAttrs(t.example.Machine); {
		case refusal.Verdict == constraints.Lacks && len(missing) > 0:
			return "constraint", fmt.Sprintf("%s the attribute %q, which %s needs", verb("lacks", "lack"), missing[0], text)
		case refusal.Verdict != constraints.Differs:
			return "constraint", verb("has", "have") + " attributes on which " + text + " cannot be evaluated"
		}
		return "constraint", verb("does", "do") + " not match " + text
	case state.NoRoom:
		d := refusal.Dimension
		if need := s.job.Class.Demand[d]; d == cell.GPU && need < cell.WholeGPU {
			return d.String(), fmt.Sprintf("%s no GPU with %s of it free", verb("has", "have"), d.Format(need))
		} else if d == cell.GPU {
			return d.String(), fmt.Sprintf("%s not have %s free", verb("does", "do"), cell.Count(int(need/cell.WholeGPU), "whole GPU"))
		}
		extent := "free"
		if t.largest[d] < s.job.Class.Demand[d] {
			extent = "in all"
		}
		return d.String(), fmt.Sprintf("%s less than %s %s %s", verb("has", "have"), d.Format(s.job.Class.Demand[d]), d, extent)
	case state.Ephemeral, state.PathBarred, state.PathWritten:
		return describeMountCause(refusal, t)
	case state.PortTaken:
		return "ports", fmt.Sprintf("%s given port %d to another task", verb("has", "have"), refusal.Port)
	case state.NoPorts:
		return "ports", verb("has", "have") + " too few free ports"
	}
	return "max_per_machine", fmt.Sprintf("already %s %s of the job, its max_per_machine", verb("has", "have"), cell.Count(s.job.Spec.MaxPerMachine, "task"))
}

func (s *survey) describeMachine(m *state.Machine) string {
	var parts []string
	for _, refusal := range state.Refusals(s.job, m, s.now) {
		_, part := s.describeCause(refusal, &tally{machines: 1, example: m})
		if d := refusal.Dimension; refusal.Cause == state.NoRoom && d != cell.GPU {
			part = fmt.Sprintf("has %s of its %s %s free", d.Format(largestRequest(m, s.job.Class, d)), d.Format(m.Capacity[d]), d)
		} else if refusal.Cause == state.Unmatched && refusal.Constraint.Seen(m.Machine) != "" {
			part += " (" + refusal.Constraint.Seen(m.Machine) + ")"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", and ")
}

// DescribeRefusal returns the stable word for what Check says of one machine, and a phrase, as `why` would.
func DescribeRefusal(c *state.Cell, job *state.Job, m *state.Machine, refusal state.Refusal) (word, phrase string) {
	word, predicate := (&survey{cell: c, job: job}).describeCause(refusal, &tally{machines: 1, example: m, largest: m.Capacity})
	return word, m.Name + " " + predicate
}
