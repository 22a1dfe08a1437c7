package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/borgmaster/packages"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// Source is a cell as of one commit.
type Source struct {
	Cell     string
	Time     time.Time
	Position *api.Position
	// Authority is the CA, with its key.
	Authority []byte
	// Records come from state.Cell.Records. The soft ones are left out, but for what machines have reclaimed.
	Records []*state.Record
	// History passes on the events of each commit, oldest first.
	History  func(each func(sequence uint64, events []*cell.Event) error) error
	Packages []packages.Key
	// OpenPackage fails with fs.ErrNotExist for one that is lost. The rest of the cell is still worth saving.
	OpenPackage func(packages.Key) (*os.File, error)
}

type writer struct {
	Source
	archive  *tar.Writer
	entries  int
	contents *Contents
}

// Write writes a backup of source, in pieces of up to 256 KiB.
func Write(to io.Writer, source Source) (*Contents, error) {
	buffered := bufio.NewWriterSize(to, 256<<10)
	compressed, err := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	w := &writer{Source: source, archive: tar.NewWriter(compressed), contents: &Contents{}}
	for _, step := range []func() error{w.head, w.records, w.reclaimed, w.history, w.packages, w.tail, w.archive.Close, compressed.Close, buffered.Flush} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return w.contents, nil
}

func (w *writer) entry(name string, size int64, data io.Reader) error {
	w.entries++
	err := w.archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: w.Time})
	if err == nil {
		_, err = io.Copy(w.archive, data)
	}
	return err
}

func (w *writer) message(name string, marshal func(proto.Message) ([]byte, error), message proto.Message) error {
	data, err := marshal(message)
	if err != nil {
		return err
	}
	return w.entry(name, int64(len(data)), bytes.NewReader(data))
}

func (w *writer) chunk(folder string, message proto.Message) error {
	return w.message(fmt.Sprintf("%s%08d", folder, w.entries), proto.Marshal, message)
}

func (w *writer) head() error {
	manifest := &Manifest{Format: Format, Cell: w.Cell, Time: timestamppb.New(w.Time), Position: w.Position}
	if err := w.message(manifestEntry, protojson.Marshal, manifest); err != nil {
		return err
	}
	return w.entry(authorityEntry, int64(len(w.Authority)), bytes.NewReader(w.Authority))
}

func (w *writer) records() error {
	chunk, size := &state.Changes{}, 0
	for _, record := range w.Records {
		if record.Soft() {
			continue
		}
		w.contents.Records++
		if chunk.Records, size = append(chunk.Records, record), size+proto.Size(record); size >= chunkSize {
			if err := w.chunk(recordsFolder, chunk); err != nil {
				return err
			}
			chunk, size = &state.Changes{}, 0
		}
	}
	return w.chunk(recordsFolder, chunk)
}

func (w *writer) reclaimed() error {
	soft := &state.Changes{}
	for _, record := range w.Records {
		if record.GetReclaimed() != nil {
			soft.Records = append(soft.Records, record)
		}
	}
	return w.message(reclaimedEntry, proto.Marshal, soft)
}

func (w *writer) history() error {
	chunk, size := &History{}, 0
	err := w.History(func(sequence uint64, events []*cell.Event) error {
		commit := &History_Commit{Sequence: sequence, Events: events}
		w.contents.Events += int64(len(events))
		if chunk.Commits, size = append(chunk.Commits, commit), size+proto.Size(commit); size < chunkSize {
			return nil
		}
		full := chunk
		chunk, size = &History{}, 0
		return w.chunk(historyFolder, full)
	})
	if err != nil {
		return err
	}
	return w.chunk(historyFolder, chunk)
}

func (w *writer) packages() error {
	for _, key := range w.Packages {
		name := key.Owner + "." + key.Digest
		file, err := w.OpenPackage(key)
		if errors.Is(err, fs.ErrNotExist) {
			w.contents.MissingPackages = append(w.contents.MissingPackages, name)
			continue
		} else if err != nil {
			return err
		}
		info, err := file.Stat()
		if err == nil {
			err = w.entry(packagesFolder+name, info.Size(), file)
		}
		if file.Close(); err != nil {
			return err
		}
		w.contents.Packages++
	}
	return nil
}

func (w *writer) tail() error { return w.message(contentsEntry, protojson.Marshal, w.contents) }
