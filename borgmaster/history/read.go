package history

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"
	"slices"

	"borgcell/cell"
)

// Place orders events: by commit, and within that. The zero one stands for the end.
type Place struct {
	Sequence uint64
	Number   int
}

func (p Place) compare(q Place) int {
	return cmp.Or(cmp.Compare(p.Sequence, q.Sequence), cmp.Compare(p.Number, q.Number))
}

// Scan yields the events that match and are above their tier's floor, latest first, until each returns false.
func (s *Store) Scan(ctx context.Context, filter Filter, floors Floors, each func(Place, *cell.Event) bool) error {
	return s.walk(ctx, &filter, floors, backward, each)
}

// Export delivers, in order, the events of the commits after one sequence and through another. It leaves out commits that have none.
func (s *Store) Export(after, through uint64, deliver func(sequence uint64, events []*cell.Event) error) (err error) {
	var sequence uint64
	var events []*cell.Event
	flush := func() {
		if len(events) > 0 && err == nil {
			err, events = deliver(sequence, events), nil
		}
	}
	failure := s.walk(context.Background(), &Filter{Before: Place{Sequence: through + 1}}, Floors{after, after, after}, forward, func(at Place, event *cell.Event) bool {
		if at.Sequence != sequence {
			flush()
		}
		sequence, events = at.Sequence, append(events, event)
		return err == nil
	})
	if failure == nil {
		flush()
	}
	return cmp.Or(failure, err)
}

type direction int

const forward, backward direction = 1, -1

// next takes the first of a list in this direction.
func next[T any](list *[]T, way direction) (item T) {
	if last := len(*list) - 1; way == backward {
		item, *list = (*list)[last], (*list)[:last]
	} else {
		item, *list = (*list)[0], (*list)[1:]
	}
	return item
}

// walk merges the tiers.
func (s *Store) walk(ctx context.Context, filter *Filter, floors Floors, way direction, each func(Place, *cell.Event) bool) error {
	if filter.Before == (Place{}) {
		filter.Before.Sequence = math.MaxUint64
	}
	clauses := filter.clauses()
	var readers []*reader
	for tier := range tiers {
		r := &reader{store: s, filter: filter, clauses: clauses, promising: promising(clauses), floor: floors.Of(tier), way: way, segments: s.segments(tier, slices.Concat(clauses...)...)}
		if err := r.advance(ctx); err != nil {
			return err
		}
		readers = append(readers, r)
	}
	for {
		var first *reader
		for _, r := range readers {
			if r.event != nil && (first == nil || r.place.compare(first.place) == -int(way)) {
				first = r
			}
		}
		if first == nil || !each(first.place, first.event) {
			return nil
		}
		if err := first.advance(ctx); err != nil {
			return err
		}
	}
}

// reader goes through the matching events of one tier.
type reader struct {
	store     *Store
	filter    *Filter
	clauses   [][]term
	promising func(encoded []byte) bool
	floor     uint64
	way       direction

	// These hold what is still to come: of the tier, of the present segment, and of the present block.
	segments []segment
	blocks   []int
	events   []numbered

	segment segment
	place   Place
	// event is nil at the end.
	event *cell.Event
}

func (r *reader) advance(ctx context.Context) (err error) {
	for r.event = nil; err == nil; {
		switch {
		case len(r.events) > 0:
			event := next(&r.events, r.way)
			if r.place.Number = event.number; r.place.compare(r.filter.Before) < 0 && r.filter.matches(event.Event) {
				r.event = event.Event
				return nil
			}
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case len(r.blocks) > 0:
			err = r.readBlock(next(&r.blocks, r.way))
		case len(r.segments) > 0:
			r.segment = next(&r.segments, r.way)
			r.blocks, err = r.chooseBlocks()
		default:
			return nil
		}
	}
	return err
}

func (r *reader) readBlock(place int) error {
	block, err := r.store.get(r.segment.blockKey(place))
	if block == nil {
		return err
	}
	if r.events, err = decodeBlock(block, r.promising); err == nil {
		r.place.Sequence = directory(block).at(0).sequence
	}
	return err
}

func (r *reader) covers(firstSequence, lastSequence uint64, earliestMs, latestMs int64) bool {
	return lastSequence > r.floor && firstSequence <= r.filter.Before.Sequence && r.filter.overlaps(earliestMs, latestMs)
}

// chooseBlocks returns the places, rising, of the present segment's blocks that may hold a match.
func (r *reader) chooseBlocks() (chosen []int, err error) {
	g := &r.segment
	if !r.covers(g.FirstSequence, g.LastSequence, g.EarliestMs, g.LatestMs) {
		return nil, nil
	}
	// met counts, for each block that has met the first clause, how many it has met in a row.
	met := map[uint16]int{}
	for i, clause := range r.clauses {
		left := false
		for _, t := range clause {
			list, err := r.store.postingsOf(g, t)
			if err != nil {
				return nil, err
			}
			for encoded := range slices.Chunk(list, 2) {
				if place := binary.BigEndian.Uint16(encoded); met[place] == i {
					met[place], left = i+1, true
				}
			}
		}
		if !left {
			return nil, nil
		}
	}
	blocks, err := r.store.directoryOf(g)
	for place := range blocks.len() {
		if block := blocks.at(place); met[uint16(place)] == len(r.clauses) && r.covers(block.sequence, block.sequence, block.atMs, block.atMs) {
			chosen = append(chosen, place)
		}
	}
	return chosen, err
}
