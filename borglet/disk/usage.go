package disk

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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
		total += sizeOf(stat)
	}
	walk(ctx, dir, nil, count)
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

// UsageByUser returns what each user's files in a shared folder take of the disk, leaving out the folders in except.
func UsageByUser(ctx context.Context, dir string, except []string) map[uint32]int64 {
	totals := map[uint32]int64{}
	walk(ctx, dir, except, func(info fs.FileInfo) {
		stat := info.Sys().(*syscall.Stat_t)
		totals[stat.Uid] += sizeOf(stat) / max(int64(stat.Nlink), 1)
	})
	return totals
}

func sizeOf(stat *syscall.Stat_t) int64 { return max(stat.Blocks*512, leastFileSize) }

// walk passes over what cannot be read, since tasks go on changing the folder.
func walk(ctx context.Context, dir string, except []string, visit func(fs.FileInfo)) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if slices.Contains(except, path) {
			return fs.SkipDir
		}
		if err == nil {
			if info, err := entry.Info(); err == nil {
				visit(info)
			}
		}
		return ctx.Err()
	})
}
