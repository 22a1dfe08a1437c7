package logs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"borgcell/cell/api"
)

// drainCheckInterval is how often a feed that has written everything looks whether that has been read.
const drainCheckInterval = 5 * time.Millisecond

// Feed copies a launch's stored output, as it grows, into a FIFO that another process reads.
// That may be slow, or die and be started again: the launch never waits, and what is unread stays in the FIFO.
type Feed struct {
	source, dir string
	streams     [len(streams)]bool
	fifo        *os.File
	// mark holds fed, for the next keeper.
	mark   *os.File
	moving sync.Mutex
	fed    Offsets
	// complete says that the launch will write no more.
	complete atomic.Bool
	closed   chan struct{}
	closing  sync.Once
}

// FeedFIFO returns the path of the FIFO of a feed into the process whose logs are in dir.
func FeedFIFO(dir string) string { return filepath.Join(dir, ".stdin.fifo") }

// CreateFeed makes that FIFO, for uid as in Create.
func CreateFeed(dir string, uid int) error { return createFIFO(FeedFIFO(dir), uid) }

// OpenFeed carries on from where an earlier feed left off. It fails with fs.ErrNotExist after one that was closed.
func OpenFeed(source, dir string, stdout, stderr bool) (*Feed, error) {
	fifo, err := os.OpenFile(FeedFIFO(dir), os.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	f := &Feed{source: source, dir: dir, streams: [...]bool{stdout, stderr}, fifo: fifo, closed: make(chan struct{})}
	if f.mark, err = os.OpenFile(filepath.Join(dir, ".fed"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, errors.Join(err, fifo.Close())
	}
	_ = binary.Read(f.mark, binary.LittleEndian, &f.fed) // A new one is empty.
	return f, nil
}

// Complete says that all the output is stored. The feed must then be woken.
func (f *Feed) Complete() { f.complete.Store(true) }

// Run looks for more output at each wake. It returns after Close, or once the last byte has been read; the reader then sees the end.
func (f *Feed) Run(wake <-chan struct{}) {
	defer f.mark.Close()
	defer f.Close()
	for {
		last := f.complete.Load()
		for i := range streams {
			if f.streams[i] && errors.Is(f.copy(i, last), fs.ErrClosed) {
				return
			}
		}
		var recheck <-chan time.Time
		if last {
			if f.unread() == 0 {
				return
			}
			recheck = time.After(drainCheckInterval)
		}
		select {
		case <-wake:
		case <-recheck:
		case <-f.closed:
			return
		}
	}
}

// copy passes on what is new in one stream. Two streams are joined in whole lines, unless a line is very long.
func (f *Feed) copy(stream int, last bool) error {
	joined, offset := f.streams[0] && f.streams[1], f.fed[stream]
	var held []byte
	err := readStream(f.source, stream, &offset, func(piece *api.LogData) error {
		if piece.Stream == api.LogData_NOTICE {
			held = nil
			f.remark(piece.Data)
			return nil
		}
		held = append(held, piece.Data...)
		size := len(held)
		if whole := bytes.LastIndexByte(held, '\n') + 1; joined && int64(size-whole) < pieceSize {
			size = whole
		}
		err := f.write(stream, held[:size], piece.EndOffset-uint64(len(held)))
		held = held[size:]
		return err
	})
	if err == nil && len(held) == 0 {
		f.fed[stream] = offset // It is further on only after a gap, which is then not told again.
	} else if err == nil && last {
		err = f.write(stream, append(held, '\n'), offset-uint64(len(held)))
	}
	return err
}

// write sends data, which begins at an offset of the stream, and notes each step. Only a keeper that is killed in between repeats any.
func (f *Feed) write(stream int, data []byte, offset uint64) (failure error) {
	raw, _ := f.fifo.SyscallConn() // It fails only for a nil file.
	if raw.Write(func(fd uintptr) bool {
		f.moving.Lock()
		defer f.moving.Unlock()
		for len(data) > 0 {
			size, err := unix.Write(int(fd), data)
			if errors.Is(err, unix.EAGAIN) {
				return false
			} else if failure = err; err != nil {
				break
			}
			data, offset = data[size:], offset+uint64(size)
			f.fed[stream] = offset
			mark, _ := binary.Append(nil, binary.LittleEndian, f.fed) // Its size is fixed.
			_, _ = f.mark.WriteAt(mark, 0)                            // With a full disk, the next keeper repeats some output.
		}
		return true
	}) != nil {
		return fs.ErrClosed
	}
	return failure
}

// remark puts a notice in the reader's own log.
func (f *Feed) remark(notice []byte) {
	if fd, err := unix.Open(FIFOs(f.dir)[api.LogData_STDERR], unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(fd, []byte("borglet: this sidecar has fallen behind its task: "+string(notice)+"\n"))
		_ = unix.Close(fd)
	}
}

func (f *Feed) unread() (size int) {
	raw, _ := f.fifo.SyscallConn()
	_ = raw.Control(func(fd uintptr) { size, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	return size
}

// Pause returns the FIFO once all that is in it is noted. It stays so until Resume.
func (f *Feed) Pause() *os.File {
	f.moving.Lock()
	return f.fifo
}

// Resume undoes Pause.
func (f *Feed) Resume() { f.moving.Unlock() }

// Close ends the feed for good.
func (f *Feed) Close() {
	f.closing.Do(func() {
		close(f.closed)
		f.fifo.Close()
		_ = os.Remove(f.fifo.Name())
	})
}
