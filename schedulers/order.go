package schedulers

import (
	"cmp"
	"container/heap"
	"math"
	"time"

	"borgcell/schedulers/minheap"
	"borgcell/state"
)

// turn is one job's place in a round.
type turn struct {
	job     *state.Job
	queue   *queue
	share   float64
	urgency float64
	// These are the job's, copied so that sorting need not fetch it.
	submittedMs int64
	jobID       uint64

	nextIndex uint32
	chooser   *chooser
	// sharedInputs is nil until nearInputs needs it.
	sharedInputs map[string]int64
	// provenFitsNowhere spares the search for stand-ins.
	provenFitsNowhere bool
	// fullAllocs holds the indexes of the allocs that have refused a task.
	fullAllocs map[uint32]bool
}

// Before orders the jobs of one owner.
func (t *turn) Before(other *turn) bool {
	if t.share != other.share {
		return t.share < other.share
	}
	return cmp.Or(t.compareWaits(other), cmp.Compare(t.jobID, other.jobID)) < 0
}

func (t *turn) compareWaits(other *turn) int {
	return cmp.Or(cmp.Compare(other.urgency, t.urgency), cmp.Compare(t.submittedMs, other.submittedMs))
}

const (
	// Jobs that have waited this long go in the order in which they came.
	overdueAfter = 24 * time.Hour
	// presumedRuntime is what a job without a time limit is ordered by.
	presumedRuntime = time.Hour
)

func waited(job *state.Job, now time.Time) time.Duration {
	return time.Duration(max(now.UnixMilli()-job.SubmittedMs, 0)) * time.Millisecond
}

// urgency is how many times its own length a job has waited. A wide gang finds few gaps to slip into, so it counts for each of its tasks.
func urgency(job *state.Job, now time.Time) float64 {
	wait, width := waited(job, now), uint32(1)
	if wait >= overdueAfter {
		return math.Inf(1)
	} else if isTimedGang(job) {
		width = job.Replicas
	}
	return float64(wait+time.Second) / float64(cmp.Or(job.Class.Runtime, presumedRuntime)) * float64(width)
}

// ownerTurns is the jobs of one owner at one priority, in one pool.
type ownerTurns struct {
	ownerKey
	share float64
	// guaranteed is set while the next task is within the owner's minimum. Anyone served before it would only be evicted again.
	guaranteed bool
	turns      minheap.Of[*turn]
}

type ownerKey struct {
	priority    uint32
	owner, pool string
}

func keyOf(class *state.Class) ownerKey { return ownerKey{class.Priority, class.Owner, class.Pool} }

// Before orders the owners.
func (o *ownerTurns) Before(other *ownerTurns) bool {
	if o.priority == other.priority && o.guaranteed != other.guaranteed {
		return o.guaranteed
	}
	if order := cmp.Or(cmp.Compare(other.priority, o.priority), cmp.Compare(o.share, other.share)); order != 0 {
		return order < 0
	}
	return cmp.Or(o.turns[0].compareWaits(other.turns[0]), cmp.Compare(o.owner, other.owner), cmp.Compare(o.pool, other.pool)) < 0
}

// fairOrder says whose task is next: the highest priority, then the owner who
// has the smallest weighted dominant share of the cell, then that owner's job that does. Urgency settles ties.
type fairOrder struct {
	cell   *state.Cell
	owners minheap.Of[*ownerTurns]
}

func newFairOrder(c *state.Cell, now time.Time, sets ...queueSet) *fairOrder {
	order, byKey := &fairOrder{cell: c}, map[ownerKey]*ownerTurns{}
	for _, set := range sets {
		for q := range set {
			class := q.key.class
			key := keyOf(class)
			owner := byKey[key]
			if owner == nil {
				owner = &ownerTurns{ownerKey: key}
				byKey[key], order.owners = owner, append(order.owners, owner)
			}
			turns := make([]turn, 0, len(q.jobs))
			for _, job := range q.jobs {
				turns = append(turns, turn{job: job, queue: q, share: order.shareOf(job), urgency: urgency(job, now), submittedMs: job.SubmittedMs, jobID: job.Id})
				owner.turns = append(owner.turns, &turns[len(turns)-1])
			}
		}
	}
	order.sort()
	return order
}

func (o *fairOrder) sort() {
	for _, owner := range o.owners {
		heap.Init(&owner.turns)
		o.weigh(owner)
	}
	heap.Init(&o.owners)
}

// shortestFirst has the time limit settle ties from now on.
func (o *fairOrder) shortestFirst() {
	for _, owner := range o.owners {
		for _, turn := range owner.turns {
			turn.urgency = -float64(turn.job.Class.Runtime)
		}
	}
	o.sort()
}

// shareOf goes in thousandths of the cell. In a large cell that gives a job many tasks in a row, which can share one search.
func (o *fairOrder) shareOf(job *state.Job) float64 {
	return math.Floor(1000 * job.Used.Plus(job.Held).DominantShare(o.cell.Capacity()))
}

func (o *fairOrder) weigh(owner *ownerTurns) {
	next := owner.turns[0].job
	owner.share, owner.guaranteed = o.cell.Share(next.Class), o.cell.MayReclaim(next)
}

// first returns nil when no job is left.
func (o *fairOrder) first() *turn {
	if len(o.owners) == 0 {
		return nil
	}
	return o.owners[0].turns[0]
}

// chargeFirst reorders after the first job has gained a placement or a hold.
func (o *fairOrder) chargeFirst() {
	owner, turn := o.owners[0], o.first()
	turn.share = o.shareOf(turn.job)
	heap.Fix(&owner.turns, 0)
	o.weigh(owner)
	heap.Fix(&o.owners, 0)
}

func (o *fairOrder) dropFirst() {
	owner := o.owners[0]
	if heap.Pop(&owner.turns); len(owner.turns) == 0 {
		heap.Pop(&o.owners)
	} else {
		o.weigh(owner)
		heap.Fix(&o.owners, 0)
	}
}
