package schedulers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/constraints"
	"borgcell/state"
)

// Explain says why a job's pending tasks are pending, by the check that the schedulers place them with.
func Explain(c *state.Cell, job *state.Job, now time.Time) *api.Explanation {
	if job.IsCron() && job.Active() {
		return explainCron(c, job, now)
	}
	pending := job.Pending()
	explanation := &api.Explanation{Job: job.Name, Pending: pending + job.Deferred(), Machines: uint32(c.MachineCount())}
	waiting := fmt.Sprintf("%s of %s %s pending", cell.Count(explanation.Pending, "task"), job.Name, plural(explanation.Pending, "is", "are"))
	switch {
	case explainWait(c, job, explanation, waiting):
	case job.Spec.EveryMachine && job.Active() && !c.Paused():
		explainEveryMachine(c, job, explanation, now)
	case explanation.Pending == 0:
		explanation.Summary = nothingPending(job) + anchorNote(job) + strayNote(c, job, now)
		explainPlaced(c, job, explanation)
	case c.MachineCount() == 0:
		explanation.Outlook, explanation.Summary = never, waiting+": the cell has no machines."
		explanation.Remedies = []string{"Add a machine: `borgcfg token create machine` prints the command."}
	case explainRestore(c, job, explanation, waiting):
	case job.Deferred() > 0 && !job.Placeable():
		explanation.Outlook, explanation.Summary = notYet, waiting+", waiting a moment after being turned away: "+job.LastRefusal()+"."
	case !job.Placeable():
		explanation.Outlook, explanation.Summary = notYet, waiting+", until the rest of the gang has stopped."
	case explainAnchor(c, job, explanation, waiting, now):
	case job.Spec.Opportunistic:
		explainOpportunistic(c, job, explanation, waiting, now)
	case job.Spec.Alloc != "":
		explainInAlloc(c, job, explanation, waiting, now)
	default:
		surveyOf(c, job, now).explain(explanation, waiting)
	}
	explainQueued(c, job, explanation, now)
	explanation.Summary += nextVersionNote(c, job)
	return explanation
}

func (s *survey) explain(explanation *api.Explanation, waiting string) {
	job, needed := s.job, uint32(1)
	if explanation.Causes = s.causes(); job.Spec.Gang {
		needed = job.Replicas
	}
	if s.room >= needed {
		explanation.Outlook = notYet
		explanation.Summary = fmt.Sprintf("%s, and %s: %s %s room.", waiting, whatComesNext(job), cell.Count(s.fitting, "machine"), plural(s.fitting, "has", "have"))
		return
	}
	var outlook, cause string
	explanation.Outlook, outlook = s.outlook()
	explanation.Held = s.held()
	if prospect, likely := s.repackProspect(); explanation.Outlook == blocked && prospect != "" {
		if explanation.Held = append(explanation.Held, prospect); likely {
			explanation.Outlook, outlook = notYet, "Not yet: it waits for other tasks to be moved."
		}
	}
	if s.room > 0 {
		cause = fmt.Sprintf("The gang starts all at once, and there is room for only %d.", s.room)
		explanation.Remedies = []string{fmt.Sprintf("Make the gang %d tasks or fewer, or add machines.", s.room)}
	} else {
		// What stops the nearest machine says more than what rules out the most.
		_, cause = s.sentence(state.Check(job, s.nearest, s.now))
		cause, explanation.Remedies = "No machine can take one: "+cause, s.remedies()
	}
	if slices.ContainsFunc(job.Holds(), isRepack) && job.HeldTasks() == job.Pending() {
		explanation.Remedies = nil
	}
	if s.room == 0 {
		explanation.Nearest = fmt.Sprintf("The nearest fit is %s, which %s.", s.nearest.Name, s.describeMachine(s.nearest))
	}
	if s.nearest != nil && explanation.Outlook != never {
		explanation.Behind = s.behind()
	}
	explanation.Summary = fmt.Sprintf("%s, asking for %s%s. %s %s", waiting, job.Class.Demand, plural(explanation.Pending, "", " each"), cause, outlook)
}

// RuledOut says in a phrase why no machine takes another task of an active job.
func RuledOut(c *state.Cell, job *state.Job, now time.Time) string {
	var phrases []string
	for _, cause := range surveyOf(c, job, now).causes() {
		phrases = append(phrases, strings.TrimSuffix(cause.Sentence, "."))
	}
	return strings.Join(phrases, "; ")
}

// strayNote names a task whose beside or away_from no longer holds.
func strayNote(c *state.Cell, job *state.Job, now time.Time) string {
	strayed := job.Strayed()
	if len(strayed) == 0 || job.Spec.EveryMachine || c.HasPlaceFor(job, now) {
		return ""
	}
	m := strayed[0]
	return fmt.Sprintf(" Task %d stays on %s although %s, since no machine can take it: %s.",
		m.PlacementsOf(job)[0].Index, m.Name, m.BrokenRule(job.Class).Rule(), RuledOut(c, job, now))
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

// explainPlaced names a machine that holds the job up, by not answering or by victims that have yet to exit.
func explainPlaced(c *state.Cell, job *state.Job, explanation *api.Explanation) {
	if c.UnreachableCount() == 0 && job.Placed.Starting == 0 {
		return
	}
	for _, p := range job.PlacementsByIndex() {
		if c.Machine(p.Machine).Unreachable {
			explanation.Behind = append(explanation.Behind,
				fmt.Sprintf("Task %d is on %s, which is unreachable: bring that back, or if it is gone for good, run `borgcfg forget %[2]s`.", p.Index, p.Machine))
			return
		}
		if p.Stopping() || p.Opportunistic() || p.Progress.GetPhase() != cell.Progress_STARTING {
			continue
		}
		for _, other := range c.Victims(c.Machine(p.Machine)) {
			spec := c.VersionOf(other).Spec
			explanation.Behind = append(explanation.Behind, fmt.Sprintf("Task %d waits on %s for %s to stop, within its grace of %s.",
				p.Index, p.Machine, cell.TaskName(spec.JobName(), other.Index), cell.FormatDuration(spec.Grace.AsDuration())))
			if len(explanation.Behind) == namedJobs {
				return
			}
		}
	}
}

func plural[N int | uint32](n N, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// survey is what every machine says to one task.
type survey struct {
	cell *state.Cell
	job  *state.Job
	now  time.Time
	// fitting counts the machines that take a task now, and room the tasks of a gang that they would take.
	fitting int
	room    uint32
	// first counts machines by their first refusal, and only by the one refusal that they have.
	first, only map[state.Refusal]*tally

	nearest  *state.Machine
	distance float64
	// roomiest is the nearest of the machines that lack nothing but room.
	roomiest     *state.Machine
	roomDistance float64
	// Of those, draining will have room when batch work has ended, and bigEnough only without their services.
	draining, bigEnough int
}

type tally struct {
	machines int
	example  *state.Machine
	largest  cell.Amount
}

func addTo(tallies map[state.Refusal]*tally, refusal state.Refusal, m *state.Machine) {
	if tallies[refusal] == nil {
		tallies[refusal] = &tally{example: m}
	}
	t := tallies[refusal]
	t.machines, t.largest = t.machines+1, t.largest.Max(m.Capacity)
}

func surveyOf(c *state.Cell, job *state.Job, now time.Time) *survey {
	s := &survey{cell: c, job: job, now: now, first: map[state.Refusal]*tally{}, only: map[state.Refusal]*tally{}}
	for m := range c.Machines() {
		refusals := state.Refusals(job, m, now)
		if len(refusals) == 0 {
			s.fitting++
			if job.Spec.Gang && s.room < job.Replicas {
				s.room += state.NewTrial(job.Class, m, c.Occupants(m)).Room(min(job.Replicas, cmp.Or(job.Spec.MaxPerMachine, job.Replicas)))
			} else {
				s.room++
			}
			continue
		}
		addTo(s.first, refusals[0], m)
		if len(refusals) == 1 {
			addTo(s.only, refusals[0], m)
			if refusal := refusals[0]; refusal.Cause == state.Unmatched && refusal.Verdict != constraints.Differs {
				refusal.Verdict = constraints.Differs // Dropping the constraint would let it in, too.
				addTo(s.only, refusal, m)
			}
		}
		distance := s.distanceOf(m, refusals)
		if s.nearest == nil || distance < s.distance {
			s.nearest, s.distance = m, distance
		}
		if !slices.ContainsFunc(refusals, func(r state.Refusal) bool { return r.Cause != state.NoRoom }) {
			if s.roomiest == nil || distance < s.roomDistance {
				s.roomiest, s.roomDistance = m, distance
			}
			if spare := m.Capacity.Minus(job.Class.Demand); m.MayComeFree(job.Class, 1) {
				s.draining++
			} else if slices.Min(spare[:]) >= 0 {
				s.bigEnough++
			}
		}
	}
	return s
}

// distanceOf counts a shortage as the share of the request that is missing, and anything else as more than that.
func (s *survey) distanceOf(m *state.Machine, refusals []state.Refusal) float64 {
	var distance float64
	if !m.MayComeFree(s.job.Class, 1) {
		distance++
	}
	for _, refusal := range refusals {
		switch d := refusal.Dimension; refusal.Cause {
		case state.NoRoom:
			distance += 1 - float64(largestRequest(m, s.job.Class, d))/float64(s.job.Class.Demand[d])
		case state.OtherPool:
			distance += 10
		case state.Held:
			distance++
		case state.PortTaken, state.NoPorts, state.PathWritten, state.MachineLimit:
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
