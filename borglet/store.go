package borglet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
)

// The first byte of a key says what its value is.
const (
	kindBoot       = 'b' // The boot id under which the placements were stored.
	kindHistory    = 'e' // What the estimator has learnt.
	kindFinished   = 'f' // By placement: the Progress of one whose end is confirmed.
	kindLaunch     = 'l' // By job and version: a Launch that some placement uses.
	kindPosition   = 'o' // The latest Position obeyed.
	kindPlacement  = 'p' // By id: a Placement with its progress, until its end is confirmed.
	kindQuarantine = 'q' // By its old key: a record that could not be read.
)

type versionKey struct {
	job         uint64
	number      uint32
	incarnation uint64
}

func versionOf(p *cell.Placement) versionKey {
	return versionKey{p.JobId, p.Version, p.VersionIncarnation}
}

func versionIn(l *api.Launch) versionKey {
	return versionKey{l.GetVersion().GetJobId(), l.GetVersion().GetNumber(), l.GetVersion().GetIncarnation()}
}

func idKey(kind byte, id uint64) []byte { return binary.BigEndian.AppendUint64([]byte{kind}, id) }

func (v versionKey) key() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(idKey(kindLaunch, v.job), v.number), v.incarnation)
}

// store gathers changes until commit. It belongs to the agent's goroutine.
type store struct {
	db    *pebble.DB
	log   *slog.Logger
	batch *pebble.Batch
	// needsSync is set by a change that must be on disk before anything follows from it.
	needsSync bool
}

// snapshot is all that a store holds.
type snapshot struct {
	boot       string
	history    []byte
	position   *api.Position
	placements []*cell.Placement
	launches   map[versionKey]*api.Launch
	finished   map[uint64]*cell.Progress
}

// openStore sets aside a store that is corrupt as a whole. The master then
// says what belongs here, and the keeper's records say what has become of it.
func openStore(dir string, log *slog.Logger) (*store, *snapshot, error) {
	s, found, err := loadStore(dir, log)
	if !pebble.IsCorruptionError(err) {
		return s, found, err
	}
	aside := fmt.Sprintf("%s.damaged-%d", dir, time.Now().Unix())
	log.Error("the record of placements is corrupt, and is set aside", "folder", aside, "error", err)
	if err := os.Rename(dir, aside); err != nil {
		return nil, nil, err
	}
	return loadStore(dir, log)
}

func loadStore(dir string, log *slog.Logger) (*store, *snapshot, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	db, err := pebble.Open(dir, &pebble.Options{
		Logger:       pebbleLog{log},
		CacheSize:    cell.MiB, // It is read only once.
		MemTableSize: uint64(cell.MiB),
		EventListener: &pebble.EventListener{DataCorruption: func(info pebble.DataCorruptionInfo) {
			log.Error("the record of placements is corrupt", "file", info.Path)
		}},
	})
	if err != nil {
		return nil, nil, fmt.Errorf("opening %s: %w", dir, err)
	}
	s := &store{db: db, log: log, batch: db.NewBatch()}
	found, err := s.load()
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("reading %s: %w", dir, err), db.Close())
	}
	return s, found, nil
}

func (s *store) load() (*snapshot, error) {
	records, err := s.db.NewIter(&pebble.IterOptions{UpperBound: []byte{kindQuarantine}})
	if err != nil {
		return nil, err
	}
	found := &snapshot{launches: map[versionKey]*api.Launch{}, finished: map[uint64]*cell.Progress{}}
	for records.First(); records.Valid(); records.Next() {
		key, value := records.Key(), records.Value()
		if err := found.add(key, value); err != nil {
			s.log.Error("quarantined a record that cannot be read", "key", fmt.Sprintf("%q", key), "error", err)
			s.set(append([]byte{kindQuarantine}, key...), value)
			s.delete(key)
		}
	}
	return found, records.Close()
}

// add relies on the order of keys: launches come before the placements that use them.
func (found *snapshot) add(key, value []byte) error {
	switch {
	case slices.Equal(key, []byte{kindBoot}):
		found.boot = string(value)
	case slices.Equal(key, []byte{kindHistory}):
		found.history = slices.Clone(value)
	case slices.Equal(key, []byte{kindPosition}):
		position := &api.Position{}
		if err := proto.Unmarshal(value, position); err != nil {
			return err
		}
		found.position = position
	case len(key) == 9 && key[0] == kindFinished:
		progress := &cell.Progress{}
		if err := proto.Unmarshal(value, progress); err != nil || progress.Phase != cell.Progress_ENDED {
			return errors.Join(errors.New("it is not the end of a placement"), err)
		}
		found.finished[binary.BigEndian.Uint64(key[1:])] = progress
	case len(key) == 21 && key[0] == kindLaunch:
		launch := &api.Launch{}
		if err := proto.Unmarshal(value, launch); err != nil || !slices.Equal(versionIn(launch).key(), key) {
			return errors.Join(errors.New("it is not that job version"), err)
		}
		found.launches[versionIn(launch)] = launch
	case len(key) == 9 && key[0] == kindPlacement:
		p := &cell.Placement{}
		if err := proto.Unmarshal(value, p); err != nil || p.Progress == nil || !slices.Equal(idKey(kindPlacement, p.Id), key) {
			return errors.Join(errors.New("it is not that placement"), err)
		}
		if found.launches[versionOf(p)] == nil && p.Progress.Phase != cell.Progress_ENDED && !p.Stopping() {
			return errors.New("its job version is missing")
		}
		found.placements = append(found.placements, p)
	default:
		return errors.New("its key is of no known kind")
	}
	return nil
}

// set cannot fail: a batch without an index only appends to a buffer.
func (s *store) set(key, value []byte) { _ = s.batch.Set(key, value, nil) }

func (s *store) delete(key []byte) { _ = s.batch.Delete(key, nil) }

func (s *store) put(key []byte, message proto.Message) {
	value, err := proto.Marshal(message)
	if err != nil {
		pebbleLog{s.log}.Fatalf("encoding the record %q: %v", key, err)
	}
	s.set(key, value)
}

// commit ends the process if it fails, as Pebble itself would. Tasks do not notice.
func (s *store) commit() {
	if !s.batch.Empty() {
		if err := s.batch.Commit(&pebble.WriteOptions{Sync: s.needsSync}); err != nil {
			pebbleLog{s.log}.Fatalf("storing placements: %v", err)
		}
		s.batch.Close()
		s.batch = s.db.NewBatch()
	}
	s.needsSync = false
}

func (s *store) close() error { return errors.Join(s.batch.Close(), s.db.Close()) }

type pebbleLog struct{ log *slog.Logger }

func (l pebbleLog) Infof(format string, args ...any)  { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l pebbleLog) Errorf(format string, args ...any) { l.log.Error(fmt.Sprintf(format, args...)) }

func (l pebbleLog) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	os.Exit(1)
}
