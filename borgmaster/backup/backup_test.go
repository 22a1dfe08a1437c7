package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/packages"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

var noon = time.Date(2030, 1, 10, 12, 0, 0, 0, time.UTC)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sample returns a cell whose jobs each have a file of fileSize bytes and share one package, and three commits of history.
func sample(t testing.TB, jobs, fileSize int, archive []byte) (*state.Cell, Source) {
	t.Helper()
	store, err := packages.Open(t.TempDir())
	check(t, err)
	key := packages.Key{Owner: "admin", Digest: fmt.Sprintf("%x", sha256.Sum256(archive))}
	check(t, store.Put(key, bytes.NewReader(archive)))
	file := &api.JobFile{}
	for i := range jobs {
		file.Jobs = append(file.Jobs, (&cell.JobSpec{
			Kind: cell.JobSpec_BATCH, Name: fmt.Sprint("job", i), Shell: "true",
			Files: map[string]string{"data": strings.Repeat("x", fileSize)}, Packages: []*cell.Package{{Name: "app", Digest: key.Digest}},
		}).WithDefaults("admin"))
	}
	c := state.New()
	tx := c.Begin(noon)
	tx.Found("local", identity.Identity{Name: "admin", KeyID: "key"})
	check(t, tx.Register("m1", "key", "m1:1", &cell.MachineInfo{}))
	check(t, tx.Run("admin", func(tx *state.Tx) error {
		_, err := tx.Submit(&api.SubmitRequest{File: file})
		return err
	}))
	events := tx.Commit().Events
	return c, Source{
		Cell: "local", Time: noon, Position: &api.Position{Incarnation: 1, Epoch: 2, Sequence: 3}, Authority: []byte("the key"),
		Records: c.Records(), Packages: packages.InUse(c), OpenPackage: store.Read,
		History: func(each func(uint64, []*cell.Event) error) error {
			return errors.Join(each(1, events[:1]), each(2, events[1:2]), each(3, events[2:]))
		},
	}
}

func written(t testing.TB, source Source) []byte {
	t.Helper()
	var file bytes.Buffer
	_, err := Write(&file, source)
	check(t, err)
	return file.Bytes()
}

func TestABackupGivesBackTheCellItsHistoryAndItsPackages(t *testing.T) {
	c, source := sample(t, 30, 100_000, []byte("a package"))
	lost := packages.Key{Owner: "admin", Digest: strings.Repeat("0", 64)}
	source.Packages = append(source.Packages, lost)
	var history, archives []string
	got, err := Read(bytes.NewReader(written(t, source)), Sink{
		History: func(sequence uint64, events []*cell.Event) error {
			history = append(history, fmt.Sprint(sequence, " ", events[0].Kind, " ", len(events)))
			return nil
		},
		Package: func(key packages.Key, archive io.Reader) error {
			data, err := io.ReadAll(archive)
			archives = append(archives, key.Owner+": "+string(data))
			return err
		},
	})
	check(t, err)
	if !got.Cell.Equal(c) || slices.ContainsFunc(got.Cell.Records(), (*state.Record).Soft) {
		t.Error("the records differ")
	}
	if got.ApplyReclaimed(); !slices.ContainsFunc(got.Cell.Records(), (*state.Record).Soft) {
		t.Error("what the machine had reclaimed is lost")
	}
	if string(got.Authority) != "the key" || !got.Manifest.Time.AsTime().Equal(noon) || !proto.Equal(got.Manifest.Position, source.Position) {
		t.Errorf("it has %q and %v", got.Authority, got.Manifest)
	}
	if !slices.Equal(history, []string{"1 founded 1", "2 enrolled 1", "3 submitted 30"}) || !slices.Equal(archives, []string{"admin: a package"}) {
		t.Errorf("it has the history %q and the packages %q", history, archives)
	}
	if !slices.Equal(got.Contents.MissingPackages, []string{"admin." + lost.Digest}) {
		t.Errorf("it misses %v", got.Contents.MissingPackages)
	}
}

func TestEveryTruncationAndEveryChangedByteIsNoticed(t *testing.T) {
	c, source := sample(t, 1, 1, []byte("a package"))
	file := written(t, source)
	const gzipHeader = 10
	for size := range file {
		if _, err := Read(bytes.NewReader(file[:size]), Sink{}); !errors.Is(err, ErrTruncated) && (size >= gzipHeader || !errors.Is(err, ErrForeign)) {
			t.Fatalf("the first %d of %d bytes gave %v", size, len(file), err)
		}
		changed := slices.Clone(file)
		changed[size] ^= 0x10
		// A few bits of a gzip file mean nothing.
		if got, err := Read(bytes.NewReader(changed), Sink{}); err == nil && !got.Cell.Equal(c) {
			t.Fatalf("a change of byte %d gave another cell", size)
		} else if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrTruncated) && !errors.Is(err, ErrForeign) {
			t.Fatalf("a change of byte %d gave %v", size, err)
		}
	}
}

// edited returns a well-formed archive whose entries have passed through edit. Nil drops one.
func edited(t *testing.T, file []byte, prefix string, edit func([]byte) []byte) []byte {
	t.Helper()
	plain, err := gzip.NewReader(bytes.NewReader(file))
	check(t, err)
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	from, to := tar.NewReader(plain), tar.NewWriter(compressed)
	for header, err := from.Next(); err == nil; header, err = from.Next() {
		data, _ := io.ReadAll(from)
		if strings.HasPrefix(header.Name, prefix) {
			data = edit(data)
		}
		if header.Size = int64(len(data)); data != nil {
			check(t, to.WriteHeader(header))
			_, err = to.Write(data)
			check(t, err)
		}
	}
	check(t, errors.Join(to.Close(), compressed.Close()))
	return out.Bytes()
}

func TestWhatIsWrongWithAFileIsNamed(t *testing.T) {
	_, source := sample(t, 1, 1, []byte("a package"))
	file := written(t, source)
	replace := func(text string) func([]byte) []byte { return func([]byte) []byte { return []byte(text) } }
	drop := func([]byte) []byte { return nil }
	source.Records = slices.DeleteFunc(source.Records, func(r *state.Record) bool { return r.GetVersion() != nil })
	for name, c := range map[string]struct {
		file []byte
		want error
	}{
		"empty":             {nil, ErrForeign},
		"text":              {[]byte("service(name = 'web', command = 'true')"), ErrForeign},
		"another archive":   {edited(t, file, manifestEntry, drop), ErrForeign},
		"another manifest":  {edited(t, file, manifestEntry, replace(`{"name": "app"}`)), ErrForeign},
		"newer":             {edited(t, file, manifestEntry, replace(`{"format": 2, "cell": "local", "novelty": 1}`)), ErrNewer},
		"no end":            {edited(t, file, contentsEntry, drop), ErrTruncated},
		"no key":            {edited(t, file, authorityEntry, drop), ErrDamaged},
		"no history":        {edited(t, file, historyFolder, drop), ErrDamaged},
		"another package":   {edited(t, file, packagesFolder, replace("other")), ErrDamaged},
		"a job has no spec": {written(t, source), ErrDamaged},
	} {
		if _, err := Read(bytes.NewReader(c.file), Sink{}); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestMemoryDoesNotGrowWithPackagesOrHistory(t *testing.T) {
	const size = 16 << 20
	_, source := sample(t, 1, 1, make([]byte, size))
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, peak := live(), int64(0)
	source.History = func(each func(uint64, []*cell.Event) error) (err error) {
		for sequence := range uint64(size >> 16) {
			err = errors.Join(err, each(sequence, []*cell.Event{{Message: strings.Repeat("x", 1<<16)}}))
		}
		peak = max(peak, live())
		return err
	}
	_, err := Read(bytes.NewReader(written(t, source)), Sink{Package: func(_ packages.Key, archive io.Reader) error {
		_, err := io.CopyN(io.Discard, archive, size*3/4)
		peak = max(peak, live())
		return err
	}})
	if check(t, err); peak-before > size/2 {
		t.Errorf("writing and reading held %s", cell.FormatSize(peak-before))
	}
}

func names(t *testing.T, dir string) (names []string) {
	t.Helper()
	files, err := os.ReadDir(dir)
	check(t, err)
	for _, file := range files {
		names = append(names, file.Name())
	}
	return names
}

func writing(data []byte) func(io.Writer) error {
	return func(file io.Writer) error {
		_, err := file.Write(data)
		return err
	}
}

func TestOnlyACompleteBackupReplacesAFile(t *testing.T) {
	_, source := sample(t, 1, 1, nil)
	file, path := written(t, source), filepath.Join(t.TempDir(), "cell")
	_, err := Save(path, writing(file))
	check(t, err)
	if _, err := Save(path, writing(file[:len(file)-1])); !errors.Is(err, ErrTruncated) {
		t.Errorf("got %v", err)
	}
	kept, err := os.ReadFile(path)
	check(t, err)
	info, err := os.Stat(path)
	if check(t, err); !bytes.Equal(kept, file) || info.Mode().Perm() != 0o600 || len(names(t, filepath.Dir(path))) != 1 {
		t.Errorf("the folder has %v, and the file the mode %v", names(t, filepath.Dir(path)), info.Mode())
	}
}

func TestAFileThatIsNoBackupIsNotReplaced(t *testing.T) {
	_, source := sample(t, 1, 1, nil)
	dir := t.TempDir()
	jobs := filepath.Join(dir, "web.borg")
	check(t, os.WriteFile(jobs, []byte("service()"), 0o644))
	for _, path := range []string{jobs, dir} {
		if _, err := Save(path, writing(written(t, source))); err == nil || !strings.Contains(err.Error(), "is not a backup") {
			t.Errorf("saving over %s gave %v", path, err)
		}
	}
}

func TestASeriesKeepsTheLatestAndAFewDaysAndLeavesOtherFiles(t *testing.T) {
	_, source := sample(t, 1, 1, nil)
	file := written(t, source)
	series := Series{Dir: t.TempDir(), Name: "a", Spare: func() (int64, error) { return cell.GiB, nil }}
	for _, name := range []string{".a-20300101T000000.000Z.backup.123", "a-b-20200101T000000.000Z.backup", "a-mine.backup"} {
		check(t, os.WriteFile(filepath.Join(series.Dir, name), nil, 0o600))
	}
	for at := noon.Add(-8 * cell.Day); !at.After(noon); at = at.Add(4 * time.Hour) {
		_, _, err := series.Add(at, writing(file))
		check(t, err)
	}
	var want []string
	for _, stamp := range []string{"06T20", "07T20", "08T20", "09T20", "10T04", "10T08", "10T12"} {
		want = append(want, "a-203001"+stamp+"0000.000Z.backup")
	}
	if got := names(t, series.Dir); !slices.Equal(got, append(want, "a-b-20200101T000000.000Z.backup", "a-mine.backup")) {
		t.Errorf("it keeps %v", got)
	}
	if at, position := series.Latest(); !at.Equal(noon) || !proto.Equal(position, source.Position) {
		t.Errorf("the latest is of %v, at %v", at, position)
	}
}

func TestOnAFullDiskASeriesGivesUpAllButItsLatest(t *testing.T) {
	_, source := sample(t, 1, 1, nil)
	file, fit := written(t, source), 3
	series := Series{Dir: t.TempDir(), Name: "a"}
	series.Spare = func() (int64, error) { return int64((fit + 1 - len(names(t, series.Dir))) * len(file)), nil }
	add := func(hour time.Duration) error {
		_, _, err := series.Add(noon.Add(hour*time.Hour), writing(file))
		return err
	}
	check(t, errors.Join(add(0), add(1), add(2)))
	fit = 2
	if check(t, add(3)); len(names(t, series.Dir)) != 2 {
		t.Errorf("it keeps %v", names(t, series.Dir))
	}
	fit = 1
	if err := add(4); err == nil || !slices.Equal(names(t, series.Dir), []string{"a-20300110T150000.000Z.backup"}) {
		t.Errorf("it got %v, and keeps %v", err, names(t, series.Dir))
	}
}
