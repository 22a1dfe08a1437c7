package backup

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/packages"
	"borgcell/cell"
	"borgcell/state"
)

// maxChunk bounds what is read into memory at once. A chunk ends with a whole commit, which can be large.
const maxChunk = 1 << 30

// The ways in which a file is refused.
var (
	ErrForeign   = errors.New("it is not a Borgcell backup")
	ErrNewer     = errors.New("it is of a newer format")
	ErrTruncated = errors.New("it is incomplete: its end is missing")
	ErrDamaged   = errors.New("it is damaged")
)

// Backup is the part of a backup that is kept in memory.
type Backup struct {
	Manifest  *Manifest
	Contents  *Contents
	Authority []byte
	Cell      *state.Cell
	// reclaimed is no part of Cell, since a restored cell must find that out anew.
	reclaimed []*state.Record
}

// Sink takes the parts of a backup that may not fit in memory, and may leave out either. The checksum
// comes last, so if Read fails the sink has to discard all that it was given.
type Sink struct {
	History func(sequence uint64, events []*cell.Event) error
	Package func(packages.Key, io.Reader) error
}

// Read reads a backup to its end. With an empty Sink it gives just the cell.
func Read(from io.Reader, sink Sink) (*Backup, error) {
	var records []*state.Record
	r := &reader{sink: sink, keep: func(chunk []*state.Record) { records = append(records, chunk...) }}
	if err := r.read(from); err != nil {
		return nil, err
	}
	c, err := build(records)
	if err != nil {
		return nil, err
	}
	return &Backup{Manifest: r.manifest, Contents: r.contents, Authority: r.authority, Cell: c, reclaimed: r.reclaimed.Records}, nil
}

// ApplyReclaimed gives Cell the reservations that it had at the time, for a simulation.
func (b *Backup) ApplyReclaimed() {
	for _, record := range b.reclaimed {
		if b.Cell.Machine(record.GetReclaimed().GetMachine()) != nil {
			b.Cell.Apply(record)
		}
	}
}

// Check reads a backup to its end, and keeps only its description.
func Check(from io.Reader) (*Manifest, *Contents, error) {
	r := &reader{keep: func([]*state.Record) {}}
	err := r.read(from)
	return r.manifest, r.contents, err
}

// build refuses records that do not make a cell. Apply takes it on trust that what they refer to is there.
func build(records []*state.Record) (c *state.Cell, err error) {
	defer func() {
		if recover() != nil {
			c, err = nil, damaged("a record refers to one that is missing")
		}
	}()
	c = state.New()
	for _, record := range records {
		c.Apply(record)
	}
	if c.Meta() == nil {
		return nil, damaged("it holds no cell")
	}
	return c, nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

type reader struct {
	sink Sink
	keep func([]*state.Record)

	manifest  *Manifest
	authority []byte
	reclaimed state.Changes
	// seen is counted while reading, and contents is what the file says.
	seen     Contents
	contents *Contents
}

// watched remembers how a reader failed, so that the cause is known whatever its consumer makes of it.
type watched struct {
	io.Reader
	err error
}

func (w *watched) Read(buffer []byte) (int, error) {
	n, err := w.Reader.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

func (r *reader) read(from io.Reader) error {
	file := &watched{Reader: from}
	plain := &watched{}
	var err error
	if plain.Reader, err = gzip.NewReader(file); err == nil {
		err = r.entries(tar.NewReader(plain))
	}
	if err == nil {
		_, err = io.Copy(io.Discard, plain) // For the checksum.
	}
	switch {
	case err == nil || errors.Is(err, ErrNewer):
		return err
	case file.err != nil:
		return file.err
	case errors.Is(plain.err, io.ErrUnexpectedEOF):
		return ErrTruncated
	case plain.err != nil:
		return damaged("%v", plain.err)
	case r.manifest == nil:
		return ErrForeign
	}
	return err
}

func (r *reader) entries(archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return r.checkContents()
		case err != nil:
			return damaged("%v", err)
		case r.manifest == nil:
			r.manifest, err = parseManifest(header, archive)
		case r.contents == nil && strings.HasPrefix(header.Name, packagesFolder):
			err = r.readPackage(header, archive)
		case r.contents == nil && header.Size <= maxChunk:
			err = r.readChunk(header.Name, archive)
		default:
			err = damaged("%q does not belong in it", header.Name)
		}
		if err != nil {
			return err
		}
	}
}

// manifestOf reads only the start of a backup.
func manifestOf(path string) (*Manifest, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	plain, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	archive := tar.NewReader(plain)
	header, err := archive.Next()
	if err != nil {
		return nil, err
	}
	return parseManifest(header, archive)
}

func parseManifest(header *tar.Header, entry io.Reader) (*Manifest, error) {
	if header.Name != manifestEntry || header.Size > chunkSize {
		return nil, ErrForeign
	}
	data, err := io.ReadAll(entry)
	manifest := &Manifest{}
	// A newer manifest may have more to say.
	if err != nil || (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, manifest) != nil || manifest.Format == 0 || manifest.Cell == "" {
		return nil, ErrForeign
	}
	if manifest.Format > Format {
		return nil, fmt.Errorf("%w, %d, and this program reads format %d: use a newer one", ErrNewer, manifest.Format, Format)
	}
	return manifest, nil
}

func (r *reader) readPackage(header *tar.Header, entry io.Reader) error {
	var key packages.Key
	if key.Owner, key.Digest, _ = strings.Cut(strings.TrimPrefix(header.Name, packagesFolder), "."); key.Check() != nil {
		return damaged("%q is not the name of a package", header.Name)
	}
	r.seen.Packages++
	checked := &watched{Reader: packages.Verified(key, entry)}
	var err error
	if r.sink.Package != nil {
		err = r.sink.Package(key, checked)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, checked)
	}
	if checked.err != nil {
		return damaged("%s does not match its digest", header.Name)
	}
	return err
}

func (r *reader) readChunk(name string, entry io.Reader) error {
	data, err := io.ReadAll(entry)
	var records state.Changes
	var history History
	switch {
	case err != nil:
	case name == authorityEntry:
		r.authority = data
	case name == reclaimedEntry:
		err = proto.Unmarshal(data, &r.reclaimed)
	case name == contentsEntry:
		r.contents = &Contents{}
		err = protojson.Unmarshal(data, r.contents)
	case strings.HasPrefix(name, recordsFolder):
		err = proto.Unmarshal(data, &records)
	case strings.HasPrefix(name, historyFolder):
		err = proto.Unmarshal(data, &history)
	default:
		return damaged("%q does not belong in it", name)
	}
	if err != nil {
		return damaged("%s cannot be read: %v", name, err)
	}
	r.seen.Records += int64(len(records.Records))
	r.keep(records.Records)
	for _, commit := range history.Commits {
		if r.seen.Events += int64(len(commit.Events)); r.sink.History != nil {
			if err := r.sink.History(commit.Sequence, commit.Events); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) checkContents() error {
	if r.contents == nil {
		return ErrTruncated
	}
	if r.seen.MissingPackages = r.contents.MissingPackages; r.authority == nil || !proto.Equal(&r.seen, r.contents) {
		return damaged("some of its entries are missing")
	}
	return nil
}
