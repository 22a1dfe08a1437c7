package schedulers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/constraints"
	"borgcell/state"
)

// Explain says why a job's pending tasks are pending, by the check that the schedulers place them with.
func Explain(c *state.Cell, job *state.Job) *api.Explanation {
	pending := job.Pending()
	explanation := &api.Explanation{Job: job.Name, Pending: pending + job.Deferred(), Machines: uint32(c.MachineCount())}
	waiting := fmt.Sprintf("%s of %s %s pending", cell.Count(explanation.Pending, "task"), job.Name, plural(explanation.Pending, "is", "are"))
	switch {
	case explanation.Pending == 0:
		explanation.Summary = nothingPending(job)
	case c.MachineCount() == 0:
		explanation.Summary = waiting + ": the cell has no machines."
		explanation.Remedies = []string{"Add a machine: `borgcfg token create machine` prints the command."}
	case pending == 0:
		explanation.Summary = waiting + ", waiting a moment after being turned away: " + job.LastRefusal() + "."
	default:
		survey := surveyOf(c, job)
		explanation.Causes = survey.causes()
		if survey.fitting > 0 {
			explanation.Summary = fmt.Sprintf("%s, and about to be placed: %s %s room.", waiting, cell.Count(survey.fitting, "machine"), plural(survey.fitting, "has", "have"))
			break
		}
		// What stops the nearest machine says more than what rules out the most.
		_, cause := survey.sentence(state.Check(job, survey.nearest))
		explanation.Summary = fmt.Sprintf("%s, asking for %s%s. No machine can take one: %s", waiting, job.Class.Demand, plural(explanation.Pending, "", " each"), cause)
		explanation.Nearest = fmt.Sprintf("The nearest fit is %s, which %s.", survey.nearest.Name, survey.describeNearest())
		explanation.Remedies = survey.remedies()
	}
	return explanation
}

func nothingPending(job *state.Job) string {
	switch {
	case job.Stopped:
		return job.Name + " is down."
	case !job.Active():
		return job.Name + " has finished."
	case job.Placed.Stopping > 0:
		return fmt.Sprintf("No task of %s is pending, but %d %s still stopping.", job.Name, job.Placed.Stopping, plural(job.Placed.Stopping, "is", "are"))
	}
	return "No task of " + job.Name + " is pending."
}

func plural[N int | uint32](n N, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// survey is what every machine says to one task.
type survey struct {
	job     *state.Job
	fitting int
	// first counts machines by their first refusal, and only by the one refusal that they have.
	first, only map[state.Refusal]*tally

	nearest  *state.Machine
	distance float64
	// roomiest is the nearest of the machines that lack nothing but room.
	roomiest     *state.Machine
	roomDistance float64
	// bigEnough counts those of them that would have room if they were empty.
	bigEnough int
}

type tally struct {
	machines int
	example  *state.Machine
}

func surveyOf(c *state.Cell, job *state.Job) *survey {
	s := &survey{job: job, first: map[state.Refusal]*tally{}, only: map[state.Refusal]*tally{}}
	add := func(tallies map[state.Refusal]*tally, refusal state.Refusal, m *state.Machine) {
		if tallies[refusal] == nil {
			tallies[refusal] = &tally{example: m}
		}
		tallies[refusal].machines++
	}
	for m := range c.Machines() {
		refusals := state.Refusals(job, m)
		if len(refusals) == 0 {
			s.fitting++
			continue
		}
		add(s.first, refusals[0], m)
		if len(refusals) == 1 {
			add(s.only, refusals[0], m)
		}
		distance := s.distanceOf(m, refusals)
		if s.nearest == nil || distance < s.distance {
			s.nearest, s.distance = m, distance
		}
		if !slices.ContainsFunc(refusals, func(r state.Refusal) bool { return r.Cause != state.NoRoom }) {
			if s.roomiest == nil || distance < s.roomDistance {
				s.roomiest, s.roomDistance = m, distance
			}
			if spare := m.Capacity.Minus(job.Class.Demand); slices.Min(spare[:]) >= 0 {
				s.bigEnough++
			}
		}
	}
	return s
}

// distanceOf counts a shortage as the share of the request that is missing, and anything else as more than that.
func (s *survey) distanceOf(m *state.Machine, refusals []state.Refusal) float64 {
	var distance float64
	for _, refusal := range refusals {
		switch d := refusal.Dimension; refusal.Cause {
		case state.NoRoom:
			distance += 1 - float64(max(m.Free()[d], 0))/float64(s.job.Class.Demand[d])
		case state.PortTaken, state.NoPorts, state.MachineLimit:
			distance += 2
		default:
			distance += 3
		}
	}
	return distance
}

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
	case state.Unreachable:
		return "unreachable", verb("is", "are") + " unreachable"
	case state.Condition:
		return "condition", verb("takes", "take") + " no new tasks" + example(t.example.Info.Condition)
	case state.Quarantined:
		return "quarantined", verb("is", "are") + " quarantined for failing to start tasks" + example(t.example.LastFault)
	case state.OtherOwner:
		return "owner", verb("serves", "serve") + " another owner alone, for want of root"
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
		return d.String(), fmt.Sprintf("%s less than %s %s free", verb("has", "have"), d.Format(s.job.Class.Demand[d]), d)
	case state.PortTaken:
		return "ports", fmt.Sprintf("%s given port %d to another task", verb("has", "have"), refusal.Port)
	case state.NoPorts:
		return "ports", verb("has", "have") + " too few free ports"
	}
	return "max_per_machine", fmt.Sprintf("already %s %s of the job, its max_per_machine", verb("has", "have"), cell.Count(s.job.Spec.MaxPerMachine, "task"))
}

func (s *survey) describeNearest() string {
	var parts []string
	m := s.nearest
	for _, refusal := range state.Refusals(s.job, m) {
		_, part := s.describeCause(refusal, &tally{machines: 1, example: m})
		if d := refusal.Dimension; refusal.Cause == state.NoRoom {
			part = fmt.Sprintf("has %s of its %s %s free", d.Format(max(m.Free()[d], 0)), d.Format(m.Capacity[d]), d)
		} else if refusal.Cause == state.Unmatched && refusal.Constraint.Seen(m.Machine) != "" {
			part += " (" + refusal.Constraint.Seen(m.Machine) + ")"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", and ")
}

func (s *survey) remedies() []string {
	remedies := map[string]struct{}{}
	for refusal, t := range s.only {
		if change := s.changeFor(refusal, t.example); change != "" {
			remedies[fmt.Sprintf("%s, and %s would take a task.", change, cell.Count(t.machines, "machine"))] = struct{}{}
		}
	}
	sorted := slices.Sorted(maps.Keys(remedies))
	if s.bigEnough > 0 {
		sorted = append(sorted, fmt.Sprintf("Wait for tasks to end, or take some down: %s would then have room.", cell.Count(s.bigEnough, "machine")))
	}
	if smaller := s.smallerRequest(); smaller != "" {
		sorted = append(sorted, fmt.Sprintf("Ask for %s or less, which %s has free now.", smaller, s.roomiest.Name))
	}
	add := "Add a machine with at least " + s.job.Class.Demand.String()
	if len(s.job.Class.Constraints) > 0 {
		add += " that matches the constraints"
	}
	return append(sorted, add+".")
}

func (s *survey) changeFor(refusal state.Refusal, example *state.Machine) string {
	switch refusal.Cause {
	case state.Unreachable:
		return "Bring back what is unreachable, such as " + example.Name
	case state.Condition, state.Quarantined:
		return "Mend what is wrong with " + example.Name + " and any like it"
	case state.OtherOwner:
		return "Run the borglet as root on " + example.Name + " and any like it"
	case state.Unmatched:
		if missing := refusal.Constraint.MissingAttrs(example.Machine); refusal.Verdict == constraints.Lacks && len(missing) > 0 {
			return fmt.Sprintf("Start borglets with a matching --attr %s=VALUE, or drop the constraint `%s`", missing[0], refusal.Constraint.Text)
		}
		return "Drop the constraint `" + refusal.Constraint.Text + "`"
	case state.PortTaken:
		return fmt.Sprintf("Let the cell choose the port instead of fixing it at %d", refusal.Port)
	case state.NoPorts:
		return "Widen the borglets' --task-ports"
	case state.MachineLimit:
		return fmt.Sprintf("Raise max_per_machine to %d", s.job.CountOn(example)+1)
	}
	return ""
}

// smallerRequest returns the fields to change for a task to fit the roomiest machine, or "" if that is full.
func (s *survey) smallerRequest() string {
	if s.roomiest == nil {
		return ""
	}
	var fields []string
	for _, refusal := range state.Refusals(s.job, s.roomiest) {
		d := refusal.Dimension
		free, written := s.roomiest.Free()[d], ""
		if written = cell.FormatCPU(free); d != cell.CPU {
			free /= cell.MiB // Rounded down, so that the advice holds.
			written = fmt.Sprintf(`"%dMiB"`, free)
		}
		if free <= 0 {
			return ""
		}
		fields = append(fields, d.String()+" = "+written)
	}
	return strings.Join(fields, " and ")
}
