package schedulers

import (
	"borgcell/state"
)

// queue holds jobs with pending tasks, of which either all fit somewhere or none does.
type queue struct {
	key    queueKey
	jobs   map[uint64]*state.Job
	asleep bool
}

// queueKey is a class, and also the job and version if a limit of its own can rule out machines.
type queueKey struct {
	class   *state.Class
	job     uint64
	version uint32
}

type queueSet map[*queue]struct{}

// queues puts to sleep the tasks that fit nowhere, so that they cost nothing until a machine that would take them changes.
type queues struct {
	byKey         map[queueKey]*queue
	byJob         map[uint64]*queue
	awake, asleep queueSet
	// improved names the machines that may take something now that they did not before.
	improved map[string]struct{}
}

func newQueues() queues {
	return queues{byKey: map[queueKey]*queue{}, byJob: map[uint64]*queue{}, awake: queueSet{}, asleep: queueSet{}, improved: map[string]struct{}{}}
}

func (qs *queues) add(job *state.Job) {
	key := queueKey{class: job.Class}
	if job.Spec.MaxPerMachine > 0 {
		key.job, key.version = job.Id, job.Version
	}
	if q := qs.byJob[job.Id]; q != nil && q.key == key {
		return
	}
	qs.remove(job.Id)
	q := qs.byKey[key]
	if q == nil {
		q = &queue{key: key, jobs: map[uint64]*state.Job{}}
		qs.byKey[key], qs.awake[q] = q, struct{}{}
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
		delete(qs.byKey, q.key)
		delete(qs.awake, q)
		delete(qs.asleep, q)
	}
}

func (qs *queues) sleep(q *queue) {
	q.asleep, qs.asleep[q] = true, struct{}{}
	delete(qs.awake, q)
}

func (qs *queues) noteImproved(machine string) {
	if len(qs.asleep) > 0 {
		qs.improved[machine] = struct{}{}
	}
}

// wake rouses the queues that an improved machine would take a task of.
func (qs *queues) wake(c *state.Cell) {
	if len(qs.improved) == 0 {
		return
	}
	var improved []*state.Machine
	for name := range qs.improved {
		if m := c.Machine(name); m != nil {
			improved = append(improved, m)
		}
	}
	clear(qs.improved)
	for q := range qs.asleep {
		if q.fitsAny(improved) {
			q.asleep, qs.awake[q] = false, struct{}{}
			delete(qs.asleep, q)
		}
	}
}

func (q *queue) fitsAny(machines []*state.Machine) bool {
	limited := q.jobs[q.key.job]
	for _, m := range machines {
		if state.CheckClass(q.key.class, m).Cause == state.Fits && (limited == nil || !limited.AtLimitOn(m)) {
			return true
		}
	}
	return false
}
