package borgmaster

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
)

const (
	reserveFile = "headroom"
	reserveSize = 192 * cell.MiB
	// workingRoom is enough for etcd's next log file, and then some. The reserve is given up when less is free.
	workingRoom = 128 * cell.MiB
	// startingRoom is the least with which a master starts.
	startingRoom = 80 * cell.MiB
	// reserveMargin keeps the reserve from coming and going with every write.
	reserveMargin    = 32 * cell.MiB
	headroomInterval = 250 * time.Millisecond
)

// headroom keeps a master running when its disk fills, since etcd and Pebble end the process at the first write that fails.
// It holds some of the disk in a file, and when room runs out gives that up and turns new work away.
type headroom struct {
	folder *folder
	log    *slog.Logger
	kept   bool
	low    atomic.Bool
}

// free returns the bytes that the master may still write, or zero if it cannot tell.
func (h *headroom) free() int64 {
	free, _ := h.disk()
	return free
}

func (h *headroom) disk() (free, size int64) {
	free, size, _ = diskSpace(h.folder.dir)
	return free, size
}

// diskSpace measures the file system that holds a folder. With an error both are zero.
func diskSpace(dir string) (free, size int64, err error) {
	var disk unix.Statfs_t
	err = unix.Statfs(dir, &disk)
	block := int64(disk.Bsize) //nolint:unconvert // The types differ between systems.
	return int64(disk.Bavail) * block, int64(disk.Blocks) * block, err
}

// check refuses what would take more of the disk.
func (h *headroom) check() error {
	if h.low.Load() {
		return status.Errorf(codes.FailedPrecondition, "the master's disk is nearly full, so it takes no new jobs or packages until %s are free there",
			cell.FormatSize(workingRoom+reserveSize+reserveMargin))
	}
	return nil
}

// awaitRoom comes before a master's first write. Waiting is better than a crash in the middle of one, again and again.
func (h *headroom) awaitRoom(ctx context.Context) error {
	if h.free() < workingRoom {
		h.release()
	}
	for told := false; h.free() < startingRoom; told = true {
		if !told {
			h.log.Error("the disk is full: the master will start as soon as there is room", "dir", h.folder.dir, "needs", cell.FormatSize(startingRoom))
		}
		if !pause(ctx, headroomInterval) {
			return context.Cause(ctx)
		}
	}
	return nil
}

func (h *headroom) watch(ctx context.Context) {
	for h.kept {
		spare := h.free()
		reserve, err := os.Stat(h.folder.path(reserveFile))
		if err == nil {
			spare += reserve.Size()
		}
		switch {
		case spare < workingRoom+reserveSize:
			h.release()
			if !h.low.Swap(true) {
				h.log.Error("the disk is nearly full: this master takes no new jobs or packages, and leads only if no other can", "dir", h.folder.dir)
			}
		case spare >= workingRoom+reserveSize+reserveMargin:
			if err != nil && h.reserve() != nil {
				h.release()
			}
			if h.low.Swap(false) {
				h.log.Info("the disk has room again", "dir", h.folder.dir)
			}
		}
		if !pause(ctx, headroomInterval) {
			return
		}
	}
}

func (h *headroom) reserve() error {
	file, err := os.Create(h.folder.path(reserveFile))
	if err != nil {
		return err
	}
	return errors.Join(fileutil.Preallocate(file, reserveSize, true), file.Close())
}

func (h *headroom) release() { _ = os.Remove(h.folder.path(reserveFile)) } // It may be gone already.
