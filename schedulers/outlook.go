package schedulers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"borgcell/allocs"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// The outlooks of a pending task.
const (
	notYet  = "not_yet"
	blocked = "blocked"
	never   = "never"
)

// namedJobs is how many jobs a sentence lists.
const namedJobs = 3

// outlook returns one of the three, and a sentence that says it.
func (s *survey) outlook() (outlook, sentence string) {
	job, needed := s.job, uint32(1)
	if job.Spec.Gang {
		needed = job.Replicas
	}
	if slices.ContainsFunc(job.Holds(), isRepack) {
		return notYet, "Not yet: other tasks are moving to make room."
	}
	var ever, inTime uint32
	mayBorrow := false
	for m := range s.cell.Machines() {
		if inTime >= needed {
			break
		}
		if p := prospectOn(s.cell, job, m, needed, false, s.now); p != nil {
			inTime += p.tasks
		} else if job.IsBatch() && job.AtLimitOn(m) && m.Suits(job.Class) {
			inTime++ // One of its own tasks will end.
		}
		if !slices.ContainsFunc(state.Refusals(job, m, s.now), lastsForEver) {
			room := state.EmptyTrial(job.Class, m).Room(min(needed, cmp.Or(job.Spec.MaxPerMachine, needed)))
			ever, mayBorrow = ever+room, mayBorrow || room > 0 && m.MayLendTo(job.Class)
		}
	}
	switch {
	case inTime >= needed:
		return notYet, "Not yet: room will come as other tasks end."
	case ever >= needed && mayBorrow:
		return blocked, "Blocked: what is in the way does not end by itself. It can start only in room that production turns out not to use."
	case ever >= needed:
		return blocked, "Blocked: waiting will not help, because what is in the way will not go by itself."
	case job.Spec.Gang && ever > 0:
		return never, fmt.Sprintf("Never, on these machines: even empty they would hold only %d of the gang's %d tasks.", ever, needed)
	}
	return never, "Never, on these machines: none would take it even if it had no other job to run."
}

func lastsForEver(refusal state.Refusal) bool {
	return slices.Contains([]state.Cause{state.OtherPool, state.Barred, state.OtherOwner, state.NoRuntime, state.OtherArchitecture, state.Unmatched, state.Ephemeral, state.PathBarred, state.MachineLimit}, refusal.Cause)
}

// behind names the jobs that go first where this one might run, and those that fill the nearest machine.
func (s *survey) behind() []string {
	m, class := s.nearest, s.job.Class
	own := s.cell.Share(class)
	var ahead []*state.Job
	for job := range s.cell.Jobs() {
		if job == s.job || !job.Placeable() || job.Spec.Scheduler != s.job.Spec.Scheduler || job.Spec.Alloc != "" || !m.Suits(job.Class) || !m.MayComeFree(job.Class, 1) {
			continue
		}
		if job.Class.Priority > class.Priority || job.Class.Priority == class.Priority && s.cell.Share(job.Class) < own {
			ahead = append(ahead, job)
		}
	}
	slices.SortFunc(ahead, func(a, b *state.Job) int {
		return cmp.Or(cmp.Compare(b.Class.Priority, a.Class.Priority), cmp.Compare(a.Name, b.Name))
	})
	var sentences []string
	for _, job := range ahead[:min(len(ahead), namedJobs)] {
		because := fmt.Sprintf("has the higher priority %d", job.Class.Priority)
		if job.Class.Priority == class.Priority {
			because = fmt.Sprintf("belongs to %s, who is further below a fair share than %s", job.Class.Owner, class.Owner)
		}
		sentences = append(sentences, fmt.Sprintf("It waits behind %s of %s, which %s.", cell.Count(job.Pending(), "pending task"), job.Name, because))
	}
	if more := len(ahead) - namedJobs; more > 0 {
		sentences = append(sentences, fmt.Sprintf("It waits behind %s.", cell.Count(more, "more job")))
	}
	if occupants := s.describeOccupants(m); occupants != "" && m.Suits(class) {
		sentences = append(sentences, fmt.Sprintf("%s is taken by %s.", m.Name, occupants))
	}
	return sentences
}

func (s *survey) describeOccupants(m *state.Machine) string {
	taken := map[*state.Job]cell.Amount{}
	for _, occupant := range s.cell.Occupants(m) {
		job := s.cell.Job(occupant.JobId)
		taken[job] = taken[job].Plus(occupant.Demand)
	}
	jobs := slices.SortedFunc(maps.Keys(taken), func(a, b *state.Job) int {
		return cmp.Or(cmp.Compare(taken[b].DominantShare(m.Capacity), taken[a].DominantShare(m.Capacity)), cmp.Compare(a.Name, b.Name))
	})
	var parts []string
	for _, job := range jobs[:min(len(jobs), namedJobs)] {
		parts = append(parts, fmt.Sprintf("%s (%s of priority %d, with %s)", job.Name, job.Spec.Kind.Word(), job.Spec.GetPriority(), taken[job]))
	}
	if more := len(jobs) - namedJobs; more > 0 {
		parts = append(parts, cell.Count(more, "more job"))
	}
	if len(m.Unknown) > 0 {
		parts = append(parts, cell.Count(len(m.Unknown), "unknown task")+" (see `borgcfg get unknown`)")
	}
	return strings.Join(parts, ", ")
}

func (s *survey) held() []string {
	var sentences []string
	holds := s.job.Holds()
	for _, hold := range holds[:min(len(holds), namedJobs)] {
		if isRepack(hold) {
			sentences = append(sentences, s.repackUnderWay(hold))
			continue
		}
		when := "as the tasks there end"
		if hold.ReadyByMs > s.now.UnixMilli() {
			when = "within " + cell.FormatDuration(max(time.UnixMilli(hold.ReadyByMs).Sub(s.now).Round(time.Second), time.Second)) + ", by the time limits of the tasks there"
		}
		sentences = append(sentences, fmt.Sprintf("Room for %s is held on %s, and will be free %s.", cell.Count(hold.Tasks, "task"), hold.Machine, when))
	}
	if more := len(holds) - namedJobs; more > 0 {
		sentences = append(sentences, fmt.Sprintf("Room is held on %s.", cell.Count(more, "more machine")))
	}
	if class := s.job.Class; s.cell.MayReclaim(s.job) {
		sentences = append(sentences, fmt.Sprintf("It is within the guaranteed minimum of %s, so after %s it may evict other owners' tasks of priority %d.",
			class.Owner, cell.FormatDuration(state.ReclaimAfter), class.Priority))
	}
	return sentences
}

// explainInAlloc goes by the job's first pending task, since each has only its own alloc to go to.
func explainInAlloc(c *state.Cell, job *state.Job, explanation *api.Explanation, waiting string, now time.Time) {
	index, _ := job.NextPending(0)
	setName, set := allocs.SetName(job.Spec), c.AllocSet(job.Spec)
	conclude := func(outlook, cause, remedy string) {
		explanation.Outlook, explanation.Summary, explanation.Remedies = outlook, waiting+": "+cause+".", []string{remedy + "."}
	}
	if set == nil || set.Replicas == 0 {
		conclude(blocked, "the alloc set "+setName+" has no allocs", "Bring "+setName+" up")
		return
	}
	bound, _ := allocs.Bind(index, set.Replicas)
	name := cell.TaskName(setName, bound)
	switch alloc, refusal := c.CheckAlloc(job, index); refusal.Cause {
	case state.Fits:
		explanation.Outlook, explanation.Summary = notYet, waiting+", and about to be placed."
	case state.NoAlloc:
		conclude(cmp.Or(Explain(c, set, now).Outlook, notYet), "the alloc "+name+" has yet to be placed", "See `borgcfg why "+setName+"`")
	case state.Unreachable:
		conclude(blocked, fmt.Sprintf("the alloc %s is on %s, which is unreachable", name, alloc.Machine), "Bring back "+alloc.Machine+", or `borgcfg forget` it")
	case state.NoRuntime, state.OtherArchitecture:
		conclude(blocked, fmt.Sprintf("%s, which has the alloc %s, cannot run the image", alloc.Machine, name),
			"Give "+setName+" the constraint `machine.runtime != \"\"`, and one on machine.arch if machines differ in that")
	case state.Draining:
		conclude(notYet, fmt.Sprintf("the alloc %s is on %s, which is draining", name, alloc.Machine), "Wait for the alloc to move")
	case state.NoRoom:
		m, d, outlook := c.Machine(alloc.Machine), refusal.Dimension, notYet
		size := c.SpaceOf(alloc).Capacity[d]
		left := size
		for _, p := range m.TasksInside(alloc.Id) {
			spec := c.VersionOf(p).Spec
			if spec.Kind != cell.JobSpec_BATCH && !p.Stopping() {
				left -= spec.Resources.Amount()[d]
			}
			if len(explanation.Behind) < namedJobs {
				explanation.Behind = append(explanation.Behind, fmt.Sprintf("%s has %s of the alloc.", cell.TaskName(spec.JobName(), p.Index), spec.Resources.Amount()))
			}
		}
		if need := job.Class.Demand[d]; need > size {
			outlook = never
		} else if need > left {
			outlook = blocked
		}
		conclude(outlook, fmt.Sprintf("task %d needs %s %s, and its alloc %s has %s of %s free", index, d.Format(job.Class.Demand[d]), d, name,
			d.Format(size-m.Inside(alloc.Id).Amount[d]), d.Format(size)), "Make the allocs of "+setName+" larger or more, or the tasks in them smaller")
	default:
		conclude(blocked, fmt.Sprintf("%s, which has the alloc %s, has no port free for task %d", alloc.Machine, name, index), "Let the cell choose the ports, or widen the borglet's --task-ports")
	}
}
