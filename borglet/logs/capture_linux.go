package logs

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"borgcell/borglet/disk"
	"borgcell/cell"
)

// spaceCheckInterval is how much a stream writes between looks at the disk.
const spaceCheckInterval = 256 * cell.KiB

// Capture copies a launch's FIFOs into its segments. While the task is silent
// it costs two parked goroutines and no buffer.
type Capture struct {
	writers []*writer
	running sync.WaitGroup
}

// StartCapture carries on from whatever an earlier capture stored, and calls grown after each write.
func StartCapture(dir string, grown func()) (*Capture, error) {
	c := &Capture{}
	for i, path := range FIFOs(dir) {
		w, err := newWriter(dir, streams[i], path)
		if err != nil {
			for _, opened := range c.writers {
				opened.fifo.Close()
			}
			return nil, err
		}
		c.writers = append(c.writers, w)
	}
	for _, w := range c.writers {
		c.running.Go(func() { w.run(grown) })
	}
	return c, nil
}

// Beyond reports whether output is stored past seen.
func (c *Capture) Beyond(seen Offsets) bool {
	for i, w := range c.writers {
		if w.stored.Load() > seen[i] {
			return true
		}
	}
	return false
}

// Pause returns the FIFOs once every byte is either in them or stored. It stays so until Resume.
func (c *Capture) Pause() (fifos []*os.File) {
	for _, w := range c.writers {
		w.moving.Lock()
		fifos = append(fifos, w.fifo)
	}
	return fifos
}

// Resume undoes Pause.
func (c *Capture) Resume() {
	for _, w := range c.writers {
		w.moving.Unlock()
	}
}

// Finish stores what is left in the FIFOs, and removes them.
func (c *Capture) Finish() {
	for _, w := range c.writers {
		_ = w.fifo.SetReadDeadline(time.Unix(1, 0))
	}
	c.running.Wait()
	// Only now, since a missing FIFO tells the next keeper that both are drained.
	for _, w := range c.writers {
		_ = os.Remove(w.fifo.Name())
	}
}

type writer struct {
	dir, stream string
	fifo        *os.File
	moving      sync.Mutex
	starts      []uint64
	// file is the last segment, or nil if the next byte begins a new one.
	file *os.File
	// offset counts all that came from the FIFO. stored is less while output is being dropped.
	offset uint64
	stored atomic.Uint64
	// credit is how much may be written before the disk is looked at again.
	credit int64
}

func newWriter(dir, stream, fifoPath string) (*writer, error) {
	starts, err := segments(dir, stream)
	if err != nil {
		return nil, err
	}
	// Opened for writing too, it never reads as ended, whatever the task closes and reopens.
	fifo, err := os.OpenFile(fifoPath, os.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	w := &writer{dir: dir, stream: stream, fifo: fifo, starts: starts}
	if len(starts) > 0 {
		last := starts[len(starts)-1]
		if w.file, err = os.OpenFile(segmentPath(dir, stream, last), os.O_WRONLY, 0); err != nil {
			return nil, errors.Join(err, fifo.Close())
		}
		info, err := w.file.Stat()
		if err != nil {
			return nil, errors.Join(err, fifo.Close(), w.file.Close())
		}
		w.offset = last + uint64(info.Size())
		w.stored.Store(w.offset)
	}
	return w, nil
}

func (w *writer) run(grown func()) {
	raw, _ := w.fifo.SyscallConn() // It fails only for a nil file.
	for raw.Read(func(fd uintptr) bool { return w.drain(int(fd)) }) == nil {
		grown()
	}
	_ = raw.Control(func(fd uintptr) { w.drain(int(fd)) })
	if w.offset > w.stored.Load() {
		_ = w.rotate() // An empty last segment tells readers how much was dropped.
	}
	w.closeSegment()
	w.fifo.Close()
}

// drain moves what the FIFO holds at present, and reports whether that was anything.
func (w *writer) drain(fifo int) bool {
	w.moving.Lock()
	defer w.moving.Unlock()
	waiting, _ := unix.IoctlGetInt(fifo, unix.TIOCINQ)
	for left := waiting; left > 0; {
		moved, err := w.store(fifo, left)
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			// A task must not hang because its log cannot be written.
			w.closeSegment()
			moved, _ = unix.Read(fifo, make([]byte, left))
		}
		if moved <= 0 {
			break
		}
		w.offset += uint64(moved)
		left -= moved
		if err == nil {
			w.stored.Store(w.offset)
		}
	}
	return waiting > 0
}

// store moves up to size bytes to the last segment. With splice a byte is
// always either in the pipe or in the file, so killing the keeper loses none.
func (w *writer) store(fifo, size int) (int, error) {
	if w.credit <= 0 {
		if err := disk.Admit(w.dir, spaceCheckInterval); err != nil {
			return 0, err
		}
		w.credit = spaceCheckInterval
	}
	if w.file == nil || w.position() >= SegmentSize {
		if err := w.rotate(); err != nil {
			return 0, err
		}
	}
	position := w.position()
	size = min(size, int(SegmentSize-position))
	spliced, err := unix.Splice(fifo, nil, int(w.file.Fd()), &position, size, unix.SPLICE_F_NONBLOCK)
	moved := int(spliced)
	if errors.Is(err, unix.EINVAL) { // The file system cannot splice.
		buffer := make([]byte, size)
		if moved, err = unix.Read(fifo, buffer); err == nil {
			moved, err = w.file.WriteAt(buffer[:moved], position)
		}
	}
	w.credit -= int64(moved)
	return moved, err
}

func (w *writer) position() int64 { return int64(w.offset - w.starts[len(w.starts)-1]) }

// rotate removes before it creates, so that the cap holds at every instant.
func (w *writer) rotate() (err error) {
	w.closeSegment()
	for ; len(w.starts) >= MaxSegments; w.starts = w.starts[1:] {
		_ = os.Remove(segmentPath(w.dir, w.stream, w.starts[0]))
	}
	if w.file, err = os.OpenFile(segmentPath(w.dir, w.stream, w.offset), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		w.starts = append(w.starts, w.offset)
	}
	return err
}

func (w *writer) closeSegment() {
	if w.file != nil {
		w.file.Close()
		w.file = nil
	}
}
