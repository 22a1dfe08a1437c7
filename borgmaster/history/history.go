// Package history keeps the cell's events and ended placements in Pebble, out of etcd and out of memory.
//
// Events go into one of three tiers, each of which is trimmed by itself. A tier is a series of blocks, each up to
// 256 events of one commit, and blocks are gathered into segments. A segment's index is built in memory and
// written once it is full, so an event costs a small part of a key however many ways lead to it.
package history

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// Format is the version of the layout below.
const Format = 2

const (
	formatKey = "format"
	// sequenceKey holds the last commit whose events are here.
	sequenceKey = "sequence"
	// Each of these four is followed by a tier and the number of a segment.
	// blockPrefix, with a block's place in the segment, leads to its entry and its events.
	blockPrefix = 'b'
	// directoryPrefix leads to the entries of a full segment, and summaryPrefix to its summary.
	directoryPrefix, summaryPrefix = 'd', 'm'
	// indexPrefix, with a term, leads to the places of a full segment's blocks that have the term.
	indexPrefix = 'i'
	// endedPrefix, a job id, an index and a placement id lead to the placement as it ended.
	endedPrefix = "t/"
)

// Store is safe for one appender, one pruner and any number of readers.
type Store struct {
	db *pebble.DB
	// segmentBlocks is how many blocks fill a segment, unless their size does first.
	segmentBlocks int

	// writing is held to change a shelf, and mu as well for the moment in which readers would see that.
	writing sync.Mutex
	mu      sync.Mutex
	shelves [tiers]shelf

	sequence uint64
	synced   uint64
	advanced chan struct{}
}

// quiet drops Pebble's progress notes, and keeps its errors.
type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

// Open opens or creates the store in dir.
func Open(dir string) (*Store, error) {
	db, err := pebble.Open(dir, &pebble.Options{Logger: quiet{pebble.DefaultLogger}, MemTableSize: 16 << 20, CacheSize: 64 << 20, FormatMajorVersion: pebble.FormatColumnarBlocks})
	if err != nil {
		return nil, fmt.Errorf("opening the history in %s: %w", dir, err)
	}
	s := &Store{db: db, segmentBlocks: segmentBlocks, advanced: make(chan struct{})}
	format, err := s.number(formatKey)
	switch {
	case err == nil && format == 0:
		err = db.Set([]byte(formatKey), strconv.AppendUint(nil, Format, 10), pebble.Sync)
	case err == nil && format < Format:
		err = fmt.Errorf("the history in %s has format %d, which no release had: restore a backup of the cell", dir, format)
	case err == nil && format > Format:
		err = fmt.Errorf("the history in %s has format %d, and this borgmaster reads format %d: use a newer one", dir, format, Format)
	}
	if err == nil {
		s.sequence, err = s.number(sequenceKey)
		s.synced = s.sequence
	}
	for tier := Tier(0); tier < tiers && err == nil; tier++ {
		err = s.loadShelf(tier)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

// number returns 0 for a key that is absent.
func (s *Store) number(key string) (uint64, error) {
	value, closer, err := s.db.Get([]byte(key))
	if errors.Is(err, pebble.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer closer.Close()
	return strconv.ParseUint(string(value), 10, 64)
}

// Close closes the store.
func (s *Store) Close() error { return s.db.Close() }

// Sequence returns the last commit that has been appended.
func (s *Store) Sequence() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sequence
}

// Await returns once a commit has been appended, so that a reader of the cell finds what it points to.
func (s *Store) Await(ctx context.Context, sequence uint64) error {
	for {
		s.mu.Lock()
		reached, advanced := s.sequence >= sequence, s.advanced
		s.mu.Unlock()
		if reached {
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Append adds a commit's events. They are not durable before Sync; until then etcd's log has them.
func (s *Store) Append(sequence uint64, events []*cell.Event) error {
	if len(events) > 0 {
		if err := s.write(sequence, events); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.advanced)
	s.sequence, s.advanced = sequence, make(chan struct{})
	return nil
}

// Sync makes all that has been appended durable. It is for the appender.
func (s *Store) Sync() error {
	sequence := s.Sequence()
	if sequence == s.Synced() {
		return nil
	}
	if err := s.db.Set([]byte(sequenceKey), strconv.AppendUint(nil, sequence, 10), pebble.Sync); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = sequence
	return nil
}

// Synced returns the last commit that is durable.
func (s *Store) Synced() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.synced
}

func endedKey(jobID, index, placementID uint64) []byte {
	key := []byte(endedPrefix)
	for _, number := range []uint64{jobID, index, placementID} {
		key = binary.BigEndian.AppendUint64(key, number)
	}
	return key
}

// Ended returns the ended placements of a job's current run, from one index through another, by index and then age.
func (s *Store) Ended(job *cell.Job, first, last uint32) ([]*cell.Placement, error) {
	entries, err := s.db.NewIter(&pebble.IterOptions{LowerBound: endedKey(job.Id, uint64(first), 0), UpperBound: endedKey(job.Id, uint64(last)+1, 0)})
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
