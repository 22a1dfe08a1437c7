package isolate

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Control files are opened with bare system calls: an os.File would register
// each with the poller, which costs more than the reading does.

func open(path string, flags int) (int, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
		if err == nil {
			return fd, nil
		} else if !errors.Is(err, unix.EINTR) {
			return -1, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// read returns "" for a file that the kernel does not have, or whose cgroup is gone.
func read(dir, name string) string {
	if dir == "" {
		return ""
	}
	fd, err := open(dir+"/"+name, unix.O_RDONLY)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var text strings.Builder
	var buffer [4096]byte
	for {
		size, err := unix.Read(fd, buffer[:])
		if size > 0 {
			text.Write(buffer[:size])
		} else if !errors.Is(err, unix.EINTR) {
			return text.String()
		}
	}
}

func write(dir, name, text string) error {
	if dir == "" {
		return fs.ErrNotExist
	}
	fd, err := open(dir+"/"+name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for {
		if _, err = unix.Write(fd, []byte(text)); err == nil {
			return nil
		} else if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "write " + text + " to", Path: dir + "/" + name, Err: err}
		}
	}
}

func writeNumber(dir, name string, number int64) error {
	return write(dir, name, strconv.FormatInt(number, 10))
}

// optional forgives a setting that this kernel or this tree does not have.
func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func makeDir(dir string) error {
	if err := os.Mkdir(dir, 0o711); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// number is 0 for anything else, such as "max".
func number(text string) int64 {
	value, _ := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	return value
}

// field sums the named lines of a table of names and numbers.
func field(table string, names ...string) (sum int64) {
	for line := range strings.Lines(table) {
		if gap := strings.IndexAny(line, " \t"); gap > 0 && slices.Contains(names, line[:gap]) {
			sum += number(strings.TrimSuffix(line[gap:], " kB\n"))
		}
	}
	return sum
}

func processesIn(dir string) (pids []int) {
	for text := range strings.FieldsSeq(read(dir, "cgroup.procs")) {
		if pid := int(number(text)); pid > 0 { // One in another pid namespace shows as 0.
			pids = append(pids, pid)
		}
	}
	return pids
}
