//go:build unix

package client

import (
	"io/fs"
	"os"
	"syscall"
)

func ownedBySelf(info fs.FileInfo) bool { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }
