//go:build linux

package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

const killPatience = time.Minute

// Offspring returns the keepers and tasks of the borglets whose folders lie under dir.
//
// They outlive their parents by design, so ancestry does not find them. But each leads
// a session, and its standard error is a file or FIFO in its borglet's folder.
func Offspring(dir string) ([]procfs.ProcStat, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	var alive []procfs.ProcStat
	sessions := map[int]bool{}
	for _, process := range all {
		stat, err := process.Stat()
		if err != nil || isDead(stat) {
			continue
		}
		alive = append(alive, stat)
		if stderr, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/2", stat.PID)); stat.PID == stat.Session && strings.HasPrefix(stderr, dir+"/") {
			sessions[stat.Session] = true
		}
	}
	return slices.DeleteFunc(alive, func(stat procfs.ProcStat) bool { return !sessions[stat.Session] }), nil
}

// killOffspring returns once none of Offspring is left.
func killOffspring(dir string) error {
	for deadline := time.Now().Add(killPatience); ; time.Sleep(5 * time.Millisecond) {
		left, err := Offspring(dir)
		if err != nil || len(left) == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s[%d] has outlasted SIGKILL", left[0].Comm, left[0].PID)
		}
		for _, stat := range left {
			_ = syscall.Kill(-stat.PGRP, syscall.SIGKILL) // The whole group, so that a child forked just now goes too.
		}
	}
}

// Alive reports whether a process exists and has not exited.
func Alive(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := process.Stat()
	return err == nil && !isDead(stat)
}

func isDead(stat procfs.ProcStat) bool { return stat.State == "Z" || stat.State == "X" }
