package history

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"borgcell/cell"
	"borgcell/state"
)

// Tier is a part of the history with room of its own, so that a flood of one sort of event pushes out no other.
type Tier uint8

const (
	// Changes is what users did, and what became of machines and masters.
	Changes Tier = iota
	// Outcomes is what the cell did to jobs by itself, and tasks that failed or were evicted.
	Outcomes
	// Routine is tasks that were placed, succeeded, or were stopped as their job asked.
	Routine
	tiers
)

// TierOf goes by the event alone, so that all masters agree.
func TierOf(event *cell.Event) Tier {
	switch {
	case event.Index != nil && event.IsRoutine():
		return Routine
	case event.Job == "" || event.Actor != "" && event.Cause == "":
		return Changes
	}
	return Outcomes
}

// Floors holds, for each tier, the last commit whose events are forgotten. The leader raises them in a commit.
type Floors []uint64

// Of returns zero until the tier has lost anything.
func (f Floors) Of(tier Tier) uint64 {
	if int(tier) < len(f) {
		return f[tier]
	}
	return 0
}

const (
	// DefaultSize is how much history is kept, before compression.
	DefaultSize = 4 * cell.GiB
	changesAge  = 365 * cell.Day
	// Trimming waits until it can take an hour or a sixteenth, since each time costs a commit.
	ageSlack, sizeSlack = time.Hour, 16
)

func (t Tier) bounds(size int64) (time.Duration, int64) {
	return [tiers]time.Duration{changesAge, state.JobRetention, state.JobRetention}[t], size / [tiers]int64{4, 4, 2}[t]
}

// RaiseFloors returns the floors that keep the history within its ages and a size.
func (s *Store) RaiseFloors(floors Floors, now time.Time, size int64) (Floors, error) {
	raised := make(Floors, tiers)
	for tier := range tiers {
		age, room := tier.bounds(size)
		floor, err := s.floorFor(tier, floors.Of(tier), now.Add(-age-ageSlack), room)
		if err == nil && floor > floors.Of(tier) {
			floor, err = s.floorFor(tier, floor, now.Add(-age), room-room/sizeSlack)
		}
		if err != nil {
			return nil, err
		}
		raised[tier] = floor
	}
	return raised, nil
}

// floorFor gives up the oldest commits above a floor, until it comes to one that is late enough, with room for all from there on.
func (s *Store) floorFor(tier Tier, floor uint64, oldest time.Time, room int64) (uint64, error) {
	segments := s.segments(tier)
	var left int64
	for _, g := range segments {
		left += g.Bytes
	}
	for _, g := range segments {
		if g.LastSequence <= floor {
			left -= g.Bytes
			continue
		}
		blocks, err := s.directoryOf(&g)
		if err != nil {
			return 0, err
		}
		for place := range blocks.len() {
			block := blocks.at(place)
			if block.sequence > floor && block.atMs >= oldest.UnixMilli() && left <= room {
				return floor, nil
			}
			floor, left = max(floor, block.sequence), left-block.bytes
		}
	}
	return floor, nil
}

// Prune deletes what is at or below the floors.
func (s *Store) Prune(ctx context.Context, floors Floors) error {
	for tier := range tiers {
		shelf, floor := &s.shelves[tier], min(floors.Of(tier), s.Sequence())
		if floor <= shelf.pruned {
			continue
		}
		if err := s.sealThrough(tier, floor); err != nil {
			return err
		}
		for _, g := range s.segments(tier) {
			if g.FirstSequence > floor {
				break
			}
			if err := errors.Join(ctx.Err(), s.pruneSegment(&g, floor)); err != nil {
				return err
			}
		}
		shelf.pruned = floor
	}
	return nil
}

// sealThrough sees to it that the open segment loses no block, since it is indexed again from its blocks.
func (s *Store) sealThrough(tier Tier, sequence uint64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.shelves[tier].open.FirstSequence > sequence {
		return nil
	}
	return s.seal(tier)
}

// pruneSegment takes the oldest of its tier.
func (s *Store) pruneSegment(g *segment, floor uint64) error {
	following := segment{tier: g.tier, summary: summary{Number: g.Number + 1}}
	blocks, err := s.db.NewIter(&pebble.IterOptions{LowerBound: g.key(blockPrefix), UpperBound: following.key(blockPrefix)})
	if err != nil {
		return err
	}
	defer blocks.Close()
	batch := s.db.NewBatch()
	defer batch.Close()
	for blocks.First(); blocks.Valid() && err == nil && directory(blocks.Value()).at(0).sequence <= floor; blocks.Next() {
		var events []numbered
		events, err = decodeBlock(blocks.Value(), nil)
		for _, event := range events {
			if p := event.Ended; p != nil {
				err = errors.Join(err, batch.Delete(endedKey(p.JobId, uint64(p.Index), p.Id), nil))
			}
		}
	}
	end, whole := following.key(blockPrefix), g.LastSequence <= floor
	if blocks.Valid() {
		end = blocks.Key()
	}
	// Pebble compacts ranges that are deleted even when nothing else is written, and so gives their room back.
	err = errors.Join(err, blocks.Error(), batch.DeleteRange(g.key(blockPrefix), end, nil))
	if whole {
		err = errors.Join(err, batch.Delete(g.key(summaryPrefix), nil), batch.Delete(g.key(directoryPrefix), nil), batch.DeleteRange(g.key(indexPrefix), following.key(indexPrefix), nil))
	}
	if err == nil {
		err = batch.Commit(pebble.NoSync)
	}
	if err == nil && whole {
		s.writing.Lock()
		defer s.writing.Unlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.shelves[g.tier].full = slices.Clone(s.shelves[g.tier].full[1:])
	}
	return err
}
