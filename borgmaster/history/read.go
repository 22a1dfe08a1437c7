package history

import (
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
