package schedulers

import (
	"cmp"
	"container/heap"
	"math"

	"borgcell/state"
)

// turn is one job's place in a round.
type turn struct {
	job       *state.Job
	queue     *queue
	share     float64
	nextIndex uint32
	chooser   *chooser
	// fullAllocs holds the indexes of the allocs that have refused a task.
	fullAllocs map[uint32]bool
}

// Before orders the jobs of one owner.
func (t *turn) Before(other *turn) bool {
	return cmp.Or(cmp.Compare(t.share, other.share), cmp.Compare(t.job.SubmittedMs, other.job.SubmittedMs), cmp.Compare(t.job.Id, other.job.Id)) < 0
}

// ownerTurns is the jobs of one owner at one priority, in one pool.
type ownerTurns struct {
	ownerKey
	share float64
	// guaranteed is set while the next task is within the owner's minimum. Anyone served before it would only be evicted again.
	guaranteed bool
	turns      minHeap[*turn]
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
	return cmp.Or(cmp.Compare(other.priority, o.priority), cmp.Compare(o.share, other.share), cmp.Compare(o.owner, other.owner), cmp.Compare(o.pool, other.pool)) < 0
}

// fairOrder says whose task is next: the highest priority, then the owner who
// has the smallest weighted dominant share of the cell, then that owner's job that does.
type fairOrder struct {
	cell   *state.Cell
	owners minHeap[*ownerTurns]
}

func newFairOrder(c *state.Cell, sets ...queueSet) *fairOrder {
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
			for _, job := range q.jobs {
				owner.turns = append(owner.turns, &turn{job: job, queue: q, share: order.shareOf(job)})
			}
		}
	}
	for _, owner := range order.owners {
		heap.Init(&owner.turns)
		order.weigh(owner)
	}
	heap.Init(&order.owners)
	return order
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

type minHeap[T interface{ Before(T) bool }] []T

func (h minHeap[T]) Len() int           { return len(h) }
func (h minHeap[T]) Less(i, j int) bool { return h[i].Before(h[j]) }
func (h minHeap[T]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *minHeap[T]) Push(item any)     { *h = append(*h, item.(T)) }

func (h *minHeap[T]) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
