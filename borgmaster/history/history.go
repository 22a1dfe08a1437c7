// Package history keeps the cell's events and ended placements in Pebble, out of etcd and out of memory.
package history

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/state"
)

// Format is the version of the layout below.
const Format = 1

const (
	formatKey = "format"
	// sequenceKey holds the last commit whose events are here.
	sequenceKey = "sequence"
	// runPrefix, a commit's sequence and a number lead to a run of that commit's events, all of one job.
	runPrefix = "e/"
	// jobPrefix, a job's name and a NUL, followed by the key of a run, index the runs by job.
	jobPrefix = "j/"
	// endedPrefix, a job id, an index and a placement id lead to the placement as it ended.
	endedPrefix = "t/"

	eventsPerRun = 256
)

// Store is safe for one appender and any number of readers.
type Store struct {
	db *pebble.DB

	mu       sync.Mutex
	sequence uint64
	synced   uint64
	advanced chan struct{}
}

// quiet drops Pebble's progress notes, and keeps its errors.
type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

// Open opens or creates the store in dir.
func Open(dir string) (*Store, error) {
	db, err := pebble.Open(dir, &pebble.Options{Logger: quiet{pebble.DefaultLogger}, MemTableSize: 16 << 20, FormatMajorVersion: pebble.FormatColumnarBlocks})
	if err != nil {
		return nil, fmt.Errorf("opening the history in %s: %w", dir, err)
	}
	s := &Store{db: db, advanced: make(chan struct{})}
	format, err := s.number(formatKey)
	switch {
	case err == nil && format == 0:
		err = db.Set([]byte(formatKey), strconv.AppendUint(nil, Format, 10), pebble.Sync)
	case err == nil && format != Format:
		err = fmt.Errorf("the history in %s has format %d, and this borgmaster reads format %d: use a newer one", dir, format, Format)
	}
	if err == nil {
		s.sequence, err = s.number(sequenceKey)
		s.synced = s.sequence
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

func (s *Store) write(sequence uint64, events []*cell.Event) error {
	batch := s.db.NewBatch()
	defer batch.Close()
	err := batch.Set([]byte(sequenceKey), strconv.AppendUint(nil, sequence, 10), nil)
	// Grouping by job saves keys. The order within a job, which is all that one commit has, is kept.
	byJob, jobs := map[string][]*cell.Event{}, []string{}
	for _, event := range events {
		if byJob[event.Job] == nil {
			jobs = append(jobs, event.Job)
		}
		byJob[event.Job] = append(byJob[event.Job], event)
		if event.Ended != nil {
			err = errors.Join(err, set(batch, endedKey(event.Ended), event.Ended))
		}
	}
	var number uint64
	for _, job := range jobs {
		for run := range slices.Chunk(byJob[job], eventsPerRun) {
			key := numbered(runPrefix, sequence, number)
			err = errors.Join(err, set(batch, key, &state.Changes{Events: run}), batch.Set(jobKey(job, key), nil, nil))
			number++
		}
	}
	if err != nil {
		return err
	}
	return batch.Commit(pebble.NoSync)
}

func set(batch *pebble.Batch, key []byte, message proto.Message) error {
	value, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	return batch.Set(key, value, nil)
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

// Prune forgets what happened before a time.
func (s *Store) Prune(before time.Time) error {
	runs, err := s.iterate([]byte(runPrefix))
	if err != nil {
		return err
	}
	defer runs.Close()
	for runs.First(); runs.Valid(); runs.Next() {
		var run state.Changes
		if err := proto.Unmarshal(runs.Value(), &run); err != nil || run.Events[0].AtMs >= before.UnixMilli() {
			return err
		}
		batch := s.db.NewBatch()
		err := errors.Join(batch.Delete(runs.Key(), nil), batch.Delete(jobKey(run.Events[0].Job, runs.Key()), nil))
		for _, event := range run.Events {
			if event.Ended != nil {
				err = errors.Join(err, batch.Delete(endedKey(event.Ended), nil))
			}
		}
		if err := errors.Join(err, batch.Commit(pebble.NoSync), batch.Close()); err != nil {
			return err
		}
	}
	return runs.Error()
}

func numbered(prefix string, numbers ...uint64) []byte {
	key := []byte(prefix)
	for _, number := range numbers {
		key = binary.BigEndian.AppendUint64(key, number)
	}
	return key
}

func jobKey(job string, runKey []byte) []byte { return append([]byte(jobPrefix+job+"\x00"), runKey...) }

func endedKey(p *cell.Placement) []byte { return numbered(endedPrefix, p.JobId, uint64(p.Index), p.Id) }
