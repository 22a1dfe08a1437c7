// Package backlog decides which of a machine's opportunistic tasks run in the room that
// other work leaves. It has no I/O and no clock, and is shared by real and simulated borglets.
package backlog

import (
	"cmp"
	"slices"

	"borgcell/cell"
)

// Queue holds the tasks that wait and those that run. Its zero value is empty.
type Queue struct {
	entries map[uint64]*entry
	// lines holds those that wait, oldest first.
	lines map[lineKey][]*entry
	// running is in the order in which they started.
	running []*entry
}

type lineKey struct {
	priority uint32
	owner    string
}

type stage int

const (
	waiting stage = iota
	preparing
	ready
	running
	// dying has been evicted, and has its room until it is removed.
	dying
)

type entry struct {
	lineKey
	id     uint64
	need   cell.Amount
	weight float64
	stage  stage
}

// Empty reports whether no task waits or runs.
func (q *Queue) Empty() bool { return len(q.entries) == 0 }

func (q *Queue) enter(p *cell.Placement, spec *cell.JobSpec, stage stage) *entry {
	if q.Remove(p.Id); q.entries == nil {
		q.entries, q.lines = map[uint64]*entry{}, map[lineKey][]*entry{}
	}
	e := &entry{lineKey{spec.GetPriority(), spec.GetOwner()}, p.Id, spec.GetResources().Amount(), cmp.Or(p.Ticket.GetWeight(), 1), stage}
	q.entries[p.Id] = e
	return e
}

// Add has a task wait. One that comes back for a retry has its old place.
func (q *Queue) Add(p *cell.Placement, spec *cell.JobSpec) {
	e := q.enter(p, spec, waiting)
	at, _ := slices.BinarySearchFunc(q.lines[e.lineKey], e.id, func(other *entry, id uint64) int { return cmp.Compare(other.id, id) })
	q.lines[e.lineKey] = slices.Insert(q.lines[e.lineKey], at, e)
}

// Adopt counts a task that is running already.
func (q *Queue) Adopt(p *cell.Placement, spec *cell.JobSpec) {
	e := q.enter(p, spec, running)
	q.running = append(q.running, e)
}

// Remove forgets a task, if it is there.
func (q *Queue) Remove(id uint64) {
	e := q.entries[id]
	if e == nil {
		return
	}
	if delete(q.entries, id); e.stage >= running {
		q.running = without(q.running, e)
	} else {
		q.leaveLine(e)
	}
}

func (q *Queue) leaveLine(e *entry) {
	if q.lines[e.lineKey] = without(q.lines[e.lineKey], e); len(q.lines[e.lineKey]) == 0 {
		delete(q.lines, e.lineKey)
	}
}

func without(list []*entry, e *entry) []*entry {
	at := slices.Index(list, e)
	return slices.Delete(list, at, at+1)
}

// Prepare returns the tasks to get ready now: of each owner's oldest, as many as could run at once.
func (q *Queue) Prepare(spare cell.Amount) (ids []uint64) {
	for _, line := range q.lines {
		left := spare
		for _, e := range line {
			if !e.need.FitsIn(spare) {
				continue
			}
			if e.stage == waiting {
				e.stage, ids = preparing, append(ids, e.id)
			}
			if left = left.Minus(e.need); !e.need.FitsIn(left) {
				break
			}
		}
	}
	return ids
}

// Ready lets a task start.
func (q *Queue) Ready(id uint64) { q.entries[id].stage = ready }

// Start returns the tasks to start now, and counts them as running. The highest priority goes first, then the owner who has
// least running for its weight, then the oldest task. If that has to wait for others to end, none overtakes it.
func (q *Queue) Start(spare cell.Amount) (ids []uint64) {
	free, owned := spare, map[string]cell.Amount{}
	for _, e := range q.running {
		free, owned[e.owner] = free.Minus(e.need), owned[e.owner].Plus(e.need)
	}
	share := func(e *entry) float64 { return owned[e.owner].DominantShare(spare) / e.weight }
	for {
		var next *entry
		for _, line := range q.lines {
			at := slices.IndexFunc(line, func(e *entry) bool { return e.stage == ready && e.need.FitsIn(spare) })
			if at < 0 {
				continue
			}
			if e := line[at]; next == nil || cmp.Or(cmp.Compare(next.priority, e.priority), cmp.Compare(share(e), share(next)), cmp.Compare(e.id, next.id)) < 0 {
				next = e
			}
		}
		if next == nil || !next.need.FitsIn(free) {
			return ids
		}
		q.leaveLine(next)
		next.stage, q.running, ids = running, append(q.running, next), append(ids, next.id)
		free, owned[next.owner] = free.Minus(next.need), owned[next.owner].Plus(next.need)
	}
}

// Evict returns the tasks to kill so that the rest fit: the lowest priority first, and then the youngest. It names each only once.
func (q *Queue) Evict(spare cell.Amount) (ids []uint64) {
	var staying []*entry
	free := spare
	for _, e := range slices.Backward(q.running) {
		if e.stage == running {
			staying, free = append(staying, e), free.Minus(e.need)
		}
	}
	slices.SortStableFunc(staying, func(a, b *entry) int { return cmp.Compare(a.priority, b.priority) })
	for _, e := range staying {
		if !e.need.FitsIn(free.Plus(e.need)) {
			e.stage, free, ids = dying, free.Plus(e.need), append(ids, e.id)
		}
	}
	return ids
}

// Evicted is how a task ends that Evict has named.
const Evicted = "evicted: it is opportunistic, and other work needs its room"

// Returned is the reason of a RETURNED exit.
func Returned(p *cell.Placement) string {
	return "taken from the queue of " + p.Machine + ", since " + p.Ticket.GetRecall()
}
