package backlog

import (
	"slices"
	"testing"

	"borgcell/cell"
)

func cores(n int64) cell.Amount { return cell.Amount{cell.CPU: 1000 * n} }

func (q *Queue) add(owner string, weight float64, priority uint32, size int64, ids ...uint64) {
	for _, id := range ids {
		q.Add(&cell.Placement{Id: id, Ticket: &cell.Ticket{Weight: weight}}, &cell.JobSpec{Owner: owner, Priority: &priority, Resources: cores(size).Resources()})
	}
}

func (q *Queue) run(spare cell.Amount) []uint64 {
	for _, id := range q.Prepare(spare) {
		q.Ready(id)
	}
	return q.Start(spare)
}

func want(t *testing.T, got []uint64, ids ...uint64) {
	t.Helper()
	if !slices.Equal(got, ids) {
		t.Errorf("got %v, want %v", got, ids)
	}
}

func TestOwnersShareTheRoomByWeightWhoeverCameFirst(t *testing.T) {
	var q Queue
	q.add("ann", 1, 100, 1, 1, 2, 3, 4, 5, 6)
	q.add("bob", 2, 100, 1, 11, 12, 13, 14, 15, 16)
	want(t, q.run(cores(6)), 1, 11, 12, 2, 13, 14)
	q.Remove(11)
	want(t, q.run(cores(6)), 15)
	q.add("cy", 1, 110, 1, 21, 22)
	q.Remove(1)
	q.Remove(2)
	want(t, q.run(cores(6)), 21, 22)
}

func TestALargeTaskIsOvertakenOnlyIfOtherWorkHasItsRoom(t *testing.T) {
	var q Queue
	q.add("ann", 1, 100, 1, 1, 3, 4)
	q.add("ann", 1, 100, 2, 2)
	want(t, q.run(cores(2)), 1)
	want(t, q.run(cores(2)))
	q.Remove(1)
	want(t, q.run(cores(1)), 3)
	q.Remove(3)
	want(t, q.run(cores(2)), 2)
}

func TestOnlyTheNextTasksArePrepared(t *testing.T) {
	var q Queue
	q.add("ann", 1, 100, 1, 1, 2, 3, 4, 5)
	want(t, q.run(cores(2)), 1, 2)
	want(t, q.Prepare(cores(2)), 3, 4)
	q.Remove(1)
	want(t, q.Start(cores(2)))
}

func TestEvictionTakesTheLowestAndYoungestAndNoMoreThanItMust(t *testing.T) {
	var q Queue
	q.add("ann", 1, 0, 1, 1)
	q.run(cores(4))
	q.add("ann", 1, 100, 1, 2, 3, 4, 5)
	q.run(cores(4))
	want(t, q.Evict(cores(4)))
	want(t, q.Evict(cores(2)), 1, 4)
	want(t, q.Evict(cores(2)))
	want(t, q.run(cores(4))) // The dying still have their room.
	q.Remove(1)
	want(t, q.run(cores(4)), 5)
}
