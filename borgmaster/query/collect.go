package query

import (
	"container/heap"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// mostHeld bounds the rows that a sort keeps, and groups. mostHeldBytes does so for what they go by.
	mostHeld      = 100_000
	mostHeldBytes = 64 << 20
)

// A collector makes an answer of the rows that match.
type collector interface {
	// take may not keep the pointer. It returns false if no later row could matter.
	take(*row) (more bool, err error)
	finish() error
}

func weightOf(values []value) (bytes int) {
	for _, v := range values {
		bytes += v.weight()
	}
	return bytes
}

// ranking keeps the best rows so far, in a heap with the worst of them on top.
type ranking struct {
	*run
	out     *output
	best    []*ranked
	next    ranked
	matched int
	bytes   int
}

type ranked struct {
	row
	keys []value
	// arrival breaks ties, so that pages do not overlap.
	arrival int
}

func (r *ranking) compare(a, b *ranked) int {
	for i, key := range r.sort {
		if c := key.compare(a.keys[i], b.keys[i]); c != 0 {
			return c
		}
	}
	return a.arrival - b.arrival
}

func (r *ranking) Len() int           { return len(r.best) }
func (r *ranking) Less(i, j int) bool { return r.compare(r.best[i], r.best[j]) > 0 }
func (r *ranking) Swap(i, j int)      { r.best[i], r.best[j] = r.best[j], r.best[i] }
func (r *ranking) Push(added any)     { r.best = append(r.best, added.(*ranked)) }

func (r *ranking) Pop() any {
	worst := r.best[len(r.best)-1]
	r.best = r.best[:len(r.best)-1]
	return worst
}

func (r *ranking) take(candidate *row) (bool, error) {
	r.matched++
	r.next.keys, r.next.arrival = r.next.keys[:0], r.matched
	for _, key := range r.sort {
		r.next.keys = append(r.next.keys, key.evaluate(candidate))
	}
	switch {
	case len(r.best) < r.end:
		r.bytes += weightOf(r.next.keys)
		heap.Push(r, &ranked{*candidate, slices.Clone(r.next.keys), r.matched})
	case r.compare(&r.next, r.best[0]) < 0:
		worst := r.best[0]
		r.bytes += weightOf(r.next.keys) - weightOf(worst.keys)
		worst.row, worst.arrival = *candidate, r.matched
		copy(worst.keys, r.next.keys)
		heap.Fix(r, 0)
	}
	if len(r.best) > mostHeld || r.bytes > mostHeldBytes {
		return false, status.Errorf(codes.InvalidArgument, "too many %s match to sort them all: give a limit of at most %d, or a narrower filter", r.kind.name, len(r.best)-1)
	}
	return true, nil
}

func (r *ranking) finish() error {
	slices.SortFunc(r.best, r.compare)
	for _, kept := range r.best {
		if _, err := r.out.take(&kept.row); err != nil {
			return err
		}
	}
	r.out.matched = r.matched
	return r.out.finish()
}

// groups counts rows, and adds them up.
type groups struct {
	*run
	out   *output
	byKey map[string]*group
	keys  []value
	key   []byte
	bytes int
}

// group has a value for each column.
type group struct{ values []value }

func (g *groups) take(member *row) (bool, error) {
	g.keys, g.key = g.keys[:0], g.key[:0]
	for i, by := range g.shown {
		g.keys = append(g.keys, by.evaluate(member))
		g.key = g.keys[i].appendKey(g.key)
	}
	found := g.byKey[string(g.key)]
	if found == nil {
		found = g.add()
		if g.bytes += weightOf(found.values) + len(g.key); len(g.byKey) > mostHeld || g.bytes > mostHeldBytes {
			return false, status.Errorf(codes.InvalidArgument, "there are over %d groups: group by less, or give a narrower filter", len(g.byKey)-1)
		}
	}
	totals := found.values[len(g.shown):]
	totals[0].number++
	for i, sum := range g.sums {
		if v := sum.evaluate(member); v.form == numberForm || v.form == durationForm {
			totals[1+i].form = v.form
			totals[1+i].number += v.number
		}
	}
	return true, nil
}

func (g *groups) add() *group {
	added := &group{slices.Concat(g.keys, []value{number(0.0)}, make([]value, len(g.sums)))}
	g.byKey[string(g.key)] = added
	return added
}

func (g *groups) finish() error {
	if len(g.shown) == 0 && len(g.byKey) == 0 { // A total of nothing is still a total.
		g.add()
	}
	all := make([]*group, 0, len(g.byKey))
	for _, each := range g.byKey {
		all = append(all, each)
	}
	slices.SortFunc(all, func(a, b *group) int {
		for _, key := range g.sort {
			if c := key.compare(a.values[key.column], b.values[key.column]); c != 0 {
				return c
			}
		}
		return 0
	})
	for _, each := range all[min(g.offset, len(all)):min(g.end, len(all))] {
		if err := g.out.addGroup(each); err != nil {
			return err
		}
	}
	g.out.matched = len(all)
	return g.out.finish()
}
