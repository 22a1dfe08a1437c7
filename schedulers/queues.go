package schedulers

import (
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// queue holds jobs with pending tasks, of which either all fit somewhere or none does.
type queue struct {
	key    queueKey
	jobs   map[uint64]*state.Job
	asleep bool
	// blockedSince is when it first fell asleep.
	blockedSince time.Time
	// searched is when tasks to move for it were last looked for.
	searched time.Time
	// behindHolds is set while a gang could have room held but for the holds of others.
	behindHolds bool
}

// queueKey is a class, and also the job and version where more than the class decides what fits.
type queueKey struct {
	class   *state.Class
	job     uint64
	version uint32
}

// only returns the queue's job if it can have no other.
func (q *queue) only() *state.Job { return q.jobs[q.key.job] }

func (q *queue) inAllocs() bool { return q.only() != nil && q.only().Spec.Alloc != "" }

// any returns one of the queue's jobs, which are all alike to a machine and to their owner's minimum.
func (q *queue) any() *state.Job {
	for _, job := range q.jobs {
		return job
	}
	return nil
}

type queueSet map[*queue]struct{}

// queues puts to sleep the tasks that fit nowhere, so that they cost nothing until a machine that would take them changes.
type queues struct {
	byKey         map[queueKey]*queue
	byJob         map[uint64]*queue
	awake, asleep queueSet
	// hopeful holds the sleepers for which there may be room to hold.
	hopeful queueSet
	// timedGangs holds the queues of gangs with a time limit, awake or not.
	timedGangs queueSet
	// sociable holds the queues that must be beside some job, awake or not.
	sociable queueSet
	// improved names the machines that may take something now that they did not before. It
	// says for each whether more of it may also come free in the end.
	improved      map[string]bool
	released      bool
	allocsChanged bool
}

func newQueues() queues {
	return queues{
		byKey: map[queueKey]*queue{}, byJob: map[uint64]*queue{},
		awake: queueSet{}, asleep: queueSet{}, hopeful: queueSet{}, timedGangs: queueSet{}, sociable: queueSet{}, improved: map[string]bool{},
	}
}

func (qs *queues) add(job *state.Job) {
	key := queueKey{class: job.Class}
	if job.Spec.MachineLimit() > 0 || job.Spec.Gang || job.Spec.Alloc != "" || job.Spec.Anchored() {
		key.job, key.version = job.Id, job.Version
	}
	if q := qs.byJob[job.Id]; q != nil && q.key == key {
		if q.inAllocs() || q.anchored() { // It may have gained a task for another alloc or machine.
			qs.rouse(q)
		}
		return
	}
	qs.remove(job.Id)
	q := qs.byKey[key]
	if q == nil {
		q = &queue{key: key, jobs: map[uint64]*state.Job{}}
		if qs.byKey[key], qs.awake[q] = q, struct{}{}; isTimedGang(job) {
			qs.timedGangs[q] = struct{}{}
		}
		if len(job.Spec.Beside) > 0 {
			qs.sociable[q] = struct{}{}
		}
	}
	q.jobs[job.Id], qs.byJob[job.Id] = job, q
}

func (qs *queues) remove(jobID uint64) {
	q := qs.byJob[jobID]
	if q == nil {
		return
	}
	delete(qs.byJob, jobID)
	if delete(q.jobs, jobID); len(q.jobs) == 0 {
		qs.rouse(q)
		delete(qs.byKey, q.key)
		delete(qs.awake, q)
		delete(qs.timedGangs, q)
		delete(qs.sociable, q)
	}
}

func (qs *queues) sleep(q *queue, now time.Time) {
	delete(qs.awake, q)
	if q.asleep, qs.asleep[q] = true, struct{}{}; !q.inAllocs() && !q.anchored() {
		qs.hopeful[q] = struct{}{}
	}
	if q.blockedSince.IsZero() {
		q.blockedSince = now
	}
}

func (qs *queues) rouse(q *queue) {
	q.asleep, qs.awake[q] = false, struct{}{}
	delete(qs.asleep, q)
	delete(qs.hopeful, q)
}

func (qs *queues) wakeAll() {
	for q := range qs.asleep {
		qs.rouse(q)
	}
}

func (qs *queues) noteImproved(machine string, forGood bool) {
	if len(qs.asleep) > 0 {
		qs.improved[machine] = qs.improved[machine] || forGood
	}
}

// noteArrival is for a task that has been placed, which others may be waiting to be beside.
func (qs *queues) noteArrival(c *state.Cell, p *cell.Placement) {
	for q := range qs.sociable {
		if q.key.class.Needs(c.VersionOf(p).Spec.JobName()) {
			qs.noteImproved(p.Machine, true)
		}
	}
}

func (qs *queues) noteReleased(machine string) {
	qs.noteImproved(machine, true)
	qs.released = true
}

// wake rouses the queues that an improved machine might take a task of.
func (qs *queues) wake(c *state.Cell, now time.Time) {
	if len(qs.improved) == 0 && !qs.allocsChanged && !qs.released {
		return
	}
	var improved, forGood []*state.Machine
	var largest cell.Amount
	for name, lastingly := range qs.improved {
		if m := c.Machine(name); m != nil {
			largest = largest.Max(m.Capacity)
			if improved = append(improved, m); lastingly {
				forGood = append(forGood, m)
			}
		}
	}
	for q := range qs.asleep {
		q.behindHolds = q.behindHolds && !qs.released
		switch {
		case q.inAllocs():
			if qs.allocsChanged || len(forGood) > 0 {
				qs.rouse(q)
			}
		case !q.key.class.Demand.Within(largest):
		case q.fitsAny(improved, now):
			qs.rouse(q)
		case !q.anchored() && q.mayComeFreeOnAny(forGood):
			qs.hopeful[q] = struct{}{}
		}
	}
	clear(qs.improved)
	qs.allocsChanged, qs.released = false, false
}

func (q *queue) fitsAny(machines []*state.Machine, now time.Time) bool {
	class, only := q.key.class, q.only()
	for _, m := range machines {
		if only != nil && only.AtLimitOn(m) {
			continue
		}
		if _, evicts := m.EvictionLevel(class, false); evicts && m.Suits(class) || state.CheckClass(class, m, now).Cause == state.Fits {
			return true
		}
	}
	return false
}

func (q *queue) mayComeFreeOnAny(machines []*state.Machine) bool {
	for _, m := range machines {
		if m.MayComeFree(q.key.class, 1) && m.Suits(q.key.class) {
			return true
		}
	}
	return false
}

// mayReclaim reports whether any sleeper is covered by its owner's minimum.
func (qs *queues) mayReclaim(c *state.Cell) bool {
	if !c.AnyMinimum() {
		return false
	}
	for q := range qs.asleep {
		if !q.inAllocs() && c.MayReclaim(q.any()) {
			return true
		}
	}
	return false
}
