package history

import (
	"encoding/binary"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/state"
)

// iterate covers the keys that start with prefix, whose last byte is not 0xff.
func (s *Store) iterate(prefix []byte) (*pebble.Iterator, error) {
	end := slices.Clone(prefix)
	end[len(end)-1]++
	return s.db.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: end})
}

// Events returns, oldest first, the latest events that keep accepts: of one job, or of the cell if job is empty.
func (s *Store) Events(job string, limit int, keep func(*cell.Event) bool) ([]*cell.Event, error) {
	runs, err := s.iterate([]byte(runPrefix))
	if err != nil {
		return nil, err
	}
	defer runs.Close()
	keys, prefix := runs, jobKey(job, nil)
	if job != "" {
		if keys, err = s.iterate(prefix); err != nil {
			return nil, err
		}
		defer keys.Close()
	}
	var events []*cell.Event
	for keys.Last(); keys.Valid() && len(events) < limit; keys.Prev() {
		if job != "" && !runs.SeekGE(keys.Key()[len(prefix):]) {
			break
		}
		var run state.Changes
		if err := proto.Unmarshal(runs.Value(), &run); err != nil {
			return nil, err
		}
		for _, event := range slices.Backward(run.Events) {
			if len(events) < limit && keep(event) {
				events = append(events, event)
			}
		}
	}
	slices.Reverse(events)
	return events, keys.Error()
}

// Ended returns the ended placements of a job's current run, from one index through another, by index and then age.
func (s *Store) Ended(job *cell.Job, first, last uint32) ([]*cell.Placement, error) {
	entries, err := s.db.NewIter(&pebble.IterOptions{
		LowerBound: numbered(endedPrefix, job.Id, uint64(first)),
		UpperBound: numbered(endedPrefix, job.Id, uint64(last)+1),
	})
	if err != nil {
		return nil, err
	}
	defer entries.Close()
	var placements []*cell.Placement
	for entries.First(); entries.Valid(); entries.Next() {
		p := &cell.Placement{}
		if err := proto.Unmarshal(entries.Value(), p); err != nil {
			return nil, err
		}
		if p.Version >= job.FirstVersion {
			placements = append(placements, p)
		}
	}
	return placements, entries.Error()
}

// Export delivers, in order, the events of the commits after one sequence and through another. It leaves out commits that have none.
func (s *Store) Export(after, through uint64, deliver func(sequence uint64, events []*cell.Event) error) error {
	if after >= through {
		return nil
	}
	runs, err := s.db.NewIter(&pebble.IterOptions{LowerBound: numbered(runPrefix, after+1), UpperBound: numbered(runPrefix, through+1)})
	if err != nil {
		return err
	}
	defer runs.Close()
	sequenceOf := func() uint64 { return binary.BigEndian.Uint64(runs.Key()[len(runPrefix):]) }
	for runs.First(); runs.Valid(); {
		sequence, commit := sequenceOf(), &state.Changes{}
		for ; runs.Valid() && sequenceOf() == sequence; runs.Next() {
			if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(runs.Value(), commit); err != nil {
				return err
			}
		}
		if err := deliver(sequence, commit.Events); err != nil {
			return err
		}
	}
	return runs.Error()
}
