package disk

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// leastFileSize makes a flood of empty files count, since each takes an inode.
const leastFileSize = 512

// Usage returns what a task's folder takes of the disk. That includes files that the
// processes have deleted from it and hold open, and not those shared with the package cache.
func Usage(ctx context.Context, dir string, processes []int) int64 {
	top, err := os.Lstat(dir)
	if err != nil {
		return 0
	}
	home := top.Sys().(*syscall.Stat_t)
	var total int64
	counted := map[uint64]bool{}
	count := func(info fs.FileInfo) {
		stat := info.Sys().(*syscall.Stat_t)
		if stat.Nlink != 1 && !info.IsDir() {
			if counted[stat.Ino] || stat.Uid != home.Uid {
				return
			}
			counted[stat.Ino] = true
		}
		total += max(stat.Blocks*512, leastFileSize)
	}
	// The task goes on changing the folder, so what cannot be read is passed over.
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				count(info)
			}
		}
		return ctx.Err()
	})
	for _, pid := range processes {
		descriptors := fmt.Sprintf("/proc/%d/fd/", pid)
		entries, _ := os.ReadDir(descriptors)
		for _, entry := range entries {
			target, _ := os.Readlink(descriptors + entry.Name())
			if !strings.HasPrefix(target, dir+"/") || !strings.HasSuffix(target, " (deleted)") {
				continue
			}
			if info, err := os.Stat(descriptors + entry.Name()); err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0 {
				count(info)
			}
		}
	}
	return total
}
