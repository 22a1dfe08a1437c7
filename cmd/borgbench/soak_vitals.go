//go:build linux

package main

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"

	"borgcell/cell"
	"borgcell/cmd/internal/testbed"
)

// vitals reads what must level off, from the master and the borglet that are never restarted.
func (s *soak) vitals(ctx context.Context) (map[string]float64, error) {
	text, err := s.get(ctx, s.steadyPort(), "/metrics")
	if err != nil {
		return nil, err
	}
	counted, master, borglet := metrics(text), s.masters[0], s.borglets[0]
	vitals := map[string]float64{
		"master_goroutines":     counted.sum("go_goroutines", ""),
		"master_leads":          counted.sum("borg_leader", ""),
		"master_etcd_mib":       mebibytes(counted.sum("borg_store_bytes", "")),
		"master_history_mib":    diskUse(filepath.Join(master.dir, "history")),
		"master_raft_log_mib":   diskUse(filepath.Join(master.dir, "etcd", "member", "wal")),
		"master_disk_total_mib": diskUse(master.dir),
		"borglet_disk_mib":      diskUse(borglet.dir),
	}
	pids := map[string]int{"master": master.Pid(), "borglet": borglet.Pid()}
	offspring, err := testbed.Offspring(borglet.dir)
	for _, process := range offspring {
		if process.Comm == "borg-keeper" {
			pids["keeper"] = process.PID
		}
	}
	for name, pid := range pids {
		err = errors.Join(err, addProcess(vitals, name, pid))
	}
	trees, treesErr := testbed.CgroupTrees(borglet.dir)
	for _, top := range trees {
		walk(filepath.Join(top.Bases["memory"], top.Path), func(info fs.FileInfo) {
			if info.IsDir() {
				vitals["borglet_cgroups"]++
			}
		})
	}
	return vitals, errors.Join(err, treesErr)
}

// steadyPort is the first master's HTTPS address.
func (s *soak) steadyPort() string {
	address := netip.MustParseAddrPort(s.masters[0].address)
	return netip.AddrPortFrom(address.Addr(), address.Port()+1).String()
}

func addProcess(vitals map[string]float64, name string, pid int) error {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	status, statusErr := process.NewStatus()
	files, filesErr := process.FileDescriptorsLen()
	// Without mapped files, since etcd's is counted as disk.
	vitals[name+"_memory_mib"], vitals[name+"_open_files"] = mebibytes(float64(status.RssAnon)), float64(files)
	return errors.Join(statusErr, filesErr)
}

func mebibytes(bytes float64) float64 { return round(bytes/float64(cell.MiB), 1) }

func diskUse(dir string) float64 {
	var blocks int64
	walk(dir, func(info fs.FileInfo) { blocks += info.Sys().(*syscall.Stat_t).Blocks })
	return mebibytes(float64(blocks * 512))
}

// walk passes over what vanishes meanwhile.
func walk(dir string, visit func(fs.FileInfo)) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			visit(info)
		}
		return nil
	})
}

// borgletGoroutines ends the borglets with the signal that has them list their goroutines.
func (s *soak) borgletGoroutines(ctx context.Context) map[string]int {
	counts := map[string]int{}
	for _, borglet := range s.borglets {
		borglet.Signal(syscall.SIGQUIT)
		borglet.ExitCode(ctx)
		counts[filepath.Base(borglet.dir)] = strings.Count(borglet.Output(), "\ngoroutine ")
	}
	return counts
}
