package isolate

import (
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"borgcell/cell"
)

// Host is as much of the computer as the cgroups around a site allow it.
type Host struct {
	// RAM is 0 if it cannot be measured.
	CPUMillis, RAM int64
	// tightest is the cgroup that limits RAM, if one does.
	tightest *Cgroup
}

// MeasureHost needs no right to make cgroups.
func (s Site) MeasureHost() Host {
	h := Host{CPUMillis: 1000 * int64(runtime.NumCPU()), RAM: hostMemory("MemTotal:")}
	around, err := s.enclosure()
	if err != nil {
		return h
	}
	for _, dir := range lineage(around.dir(memory)) {
		if limit := number(read(dir, around.memoryLimitFile())); limit > 0 && limit < h.RAM {
			h.RAM, h.tightest = limit, &Cgroup{V2: around.V2, Bases: map[string]string{memory: dir}}
		}
	}
	for _, dir := range lineage(around.dir(cpu)) {
		quota, period := read(dir, "cpu.cfs_quota_us"), read(dir, "cpu.cfs_period_us")
		if around.V2 {
			quota, period, _ = strings.Cut(read(dir, "cpu.max"), " ")
		}
		if number(quota) > 0 && number(period) > 0 {
			h.CPUMillis = min(h.CPUMillis, max(1000*number(quota)/number(period), 1))
		}
	}
	return h
}

// lineage lists a cgroup's folder and those of its ancestors.
func lineage(dir string) (dirs []string) {
	for ; dir != "" && unix.Access(dir+"/cgroup.procs", unix.F_OK) == nil; dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// Available returns the memory that is free, or could be freed by dropping caches.
func (h Host) Available() int64 {
	available := hostMemory("MemAvailable:")
	if h.tightest != nil {
		available = min(available, h.RAM-h.tightest.Memory().WorkingSet)
	}
	return available
}

func hostMemory(name string) int64 { return field(read("/proc", "meminfo"), name) * cell.KiB }

// OOMKills counts the processes that the kernel has killed for memory, in any cgroup or none.
func OOMKills() int64 { return field(read("/proc", "vmstat"), "oom_kill") }

// hostProcesses is how many processes and threads the kernel allows in all.
func hostProcesses() int64 {
	const usual = 32768
	if limit := min(number(read("/proc/sys/kernel", "pid_max")), number(read("/proc/sys/kernel", "threads-max"))); limit > 0 {
		return limit
	}
	return usual
}
