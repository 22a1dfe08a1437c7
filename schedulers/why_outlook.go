package schedulers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"borgcell/cell"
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
