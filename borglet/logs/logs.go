// Package logs stores the output of one launch of a task, in a folder of its own.
//
// Each stream passes through a named FIFO into plain files, its segments. The
// first is called stdout or stderr, and each later one adds the offset at which
// it begins. Segments are never renamed, so readers need no lock and a writer
// that is killed leaves nothing to repair.
package logs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"borgcell/cell"
)

// A stream keeps at most MaxSegments files of SegmentSize.
const (
	SegmentSize = 10 * cell.MiB
	MaxSegments = 5
)

// streams are in the order of api.LogData_Stream.
var streams = [...]string{"stdout", "stderr"}

// Offsets holds a position in stdout and one in stderr, in bytes since the launch.
type Offsets [len(streams)]uint64

// FIFOs returns the paths of the launch's stdout and stderr pipes.
func FIFOs(dir string) (paths [len(streams)]string) {
	for i, stream := range streams {
		paths[i] = filepath.Join(dir, "."+stream+".fifo")
	}
	return paths
}

// Create makes a launch's folder and FIFOs. They belong to uid, unless that
// is -1, because a task that opens /dev/stdout needs the right to.
func Create(dir string, uid int) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, path := range FIFOs(dir) {
		if err := createFIFO(path, uid); err != nil {
			return err
		}
	}
	return nil
}

func createFIFO(path string, uid int) error {
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return &fs.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	if uid == -1 {
		return nil
	}
	return os.Chown(path, uid, uid)
}

// Replace makes dir, whose parent must exist, a log that holds only this output.
func Replace(dir string, output []byte) error {
	next := filepath.Join(dir, ".next")
	_ = os.Mkdir(dir, 0o700) // If that mattered, writing fails.
	if err := os.WriteFile(next, output, 0o600); err != nil {
		return err
	}
	return os.Rename(next, segmentPath(dir, streams[0], 0))
}

// Hold opens the launch's FIFOs, if it has any, without reading them. A pipe
// forgets its contents when its last holder goes, which would otherwise cost
// the last words of a task that exits just after the keeper was killed.
func Hold(dir string) (release func()) {
	var held []int
	for _, path := range FIFOs(dir) {
		if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
			held = append(held, fd)
		}
	}
	return func() {
		for _, fd := range held {
			_ = unix.Close(fd)
		}
	}
}

// segmentPath pads the offset, so that the order of names is the order of output.
func segmentPath(dir, stream string, start uint64) string {
	if start == 0 {
		return filepath.Join(dir, stream)
	}
	return filepath.Join(dir, fmt.Sprintf("%s.%016d", stream, start))
}

// segments returns the offsets at which the stream's files begin, in order.
func segments(dir, stream string) ([]uint64, error) {
	entries, err := os.ReadDir(dir)
	var starts []uint64
	for _, entry := range entries {
		if entry.Name() == stream {
			starts = append(starts, 0)
		} else if suffix, ok := strings.CutPrefix(entry.Name(), stream+"."); ok {
			if start, err := strconv.ParseUint(suffix, 10, 64); err == nil {
				starts = append(starts, start)
			}
		}
	}
	return starts, err
}
