package backup

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
)

const (
	// A series keeps the latest few, and the last of each of a few earlier days.
	keptLatest, keptDays = 3, 4

	suffix     = ".backup"
	timeLayout = "20060102T150405.000Z"
)

// Series is one master's automatic backups, in a folder that others may share.
type Series struct {
	Dir string
	// Name begins the name of each file.
	Name string
	// Spare returns how many more bytes backups may take of the folder's disk.
	Spare func() (int64, error)
}

type entry struct {
	path string
	at   time.Time
}

// list returns the backups, latest first.
func (s Series) list() (backups []entry, partial []string, err error) {
	files, err := os.ReadDir(s.Dir)
	for _, file := range slices.Backward(files) {
		name, isPartial := strings.CutPrefix(file.Name(), ".")
		name, ours := strings.CutPrefix(name, s.Name+"-")
		stamp, rest, found := strings.Cut(name, suffix)
		at, invalid := time.Parse(timeLayout, stamp)
		switch path := filepath.Join(s.Dir, file.Name()); {
		case !ours || !found || invalid != nil:
		case isPartial:
			partial = append(partial, path)
		case rest == "":
			backups = append(backups, entry{path, at})
		}
	}
	return backups, partial, err
}

// Latest returns the time and position of the latest backup, or zero and nil if there is none that can be read.
func (s Series) Latest() (time.Time, *api.Position) {
	backups, _, _ := s.list() // Add reports a folder that cannot be read.
	if len(backups) == 0 {
		return time.Time{}, nil
	}
	manifest, err := manifestOf(backups[0].path)
	if err != nil {
		return time.Time{}, nil
	}
	return backups[0].at, manifest.Position
}

// Add saves one more backup, and returns its path. When the disk is short it
// gives up older backups for it, but never the latest, and else gives up itself.
func (s Series) Add(now time.Time, write func(io.Writer) error) (string, *Saved, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return "", nil, err
	}
	older, partial, err := s.list()
	if err = errors.Join(err, remove(partial...)); err != nil {
		return "", nil, err
	}
	path := filepath.Join(s.Dir, s.Name+"-"+now.UTC().Format(timeLayout)+suffix)
	saved, err := Save(path, func(file io.Writer) error { return write(&frugal{Writer: file, spare: s.Spare, older: &older}) })
	if err != nil {
		return "", nil, err
	}
	return path, saved, remove(surplus(slices.Insert(older, 0, entry{path, now}))...)
}

func surplus(backups []entry) (paths []string) {
	days := 0
	for i := keptLatest; i < len(backups); i++ {
		if newDay := !backups[i].at.Truncate(cell.Day).Equal(backups[i-1].at.Truncate(cell.Day)); newDay && days < keptDays {
			days++
		} else {
			paths = append(paths, backups[i].path)
		}
	}
	return paths
}

func remove(paths ...string) (err error) {
	for _, path := range paths {
		if failure := os.Remove(path); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// frugal writes only into room that the disk can spare.
type frugal struct {
	io.Writer
	spare func() (int64, error)
	older *[]entry
}

func (f *frugal) Write(data []byte) (int, error) {
	for {
		spare, err := f.spare()
		last := len(*f.older) - 1
		switch {
		case err != nil:
			return 0, err
		case spare >= int64(len(data)):
			return f.Writer.Write(data)
		case last < 1:
			return 0, errors.New("the disk is too full for another backup: free some of it, or give another --backup-dir")
		}
		if err := remove((*f.older)[last].path); err != nil {
			return 0, err
		}
		*f.older = (*f.older)[:last]
	}
}
