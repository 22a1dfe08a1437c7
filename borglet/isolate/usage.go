package isolate

import (
	"fmt"
	"time"
)

// Memory is what a cgroup and its descendants hold.
type Memory struct {
	// WorkingSet cannot just be dropped. It includes tmpfs.
	WorkingSet int64
	// Cache can be. ActiveCache is the part of it that has been used more than once.
	Cache, ActiveCache int64
}

// Memory reads zero once the cgroup is gone.
func (c Cgroup) Memory() Memory {
	stat := read(c.dir(memory), "memory.stat")
	if c.V2 {
		return Memory{
			WorkingSet:  field(stat, "active_anon", "inactive_anon", "unevictable", "kernel_stack", "pagetables", "slab_unreclaimable", "sock"),
			Cache:       field(stat, "active_file", "inactive_file", "slab_reclaimable"),
			ActiveCache: field(stat, "active_file"),
		}
	}
	return Memory{
		WorkingSet:  field(stat, "total_active_anon", "total_inactive_anon", "total_unevictable"),
		Cache:       field(stat, "total_active_file", "total_inactive_file"),
		ActiveCache: field(stat, "total_active_file"),
	}
}

// CPU returns the time that the cgroup and its descendants have run, or zero once it is gone.
func (c Cgroup) CPU() time.Duration {
	if c.V2 {
		return time.Duration(field(read(c.dir(cpuacct), "cpu.stat"), "usage_usec")) * time.Microsecond
	}
	return time.Duration(number(read(c.dir(cpuacct), "cpuacct.usage")))
}

// MemoryPressure returns the share of the last 10 seconds in which something
// in the cgroup waited for memory. On v1 it is known only for the whole host.
func (c Cgroup) MemoryPressure() float64 {
	var percent float64
	_, _ = fmt.Sscanf(read(c.either("/proc/pressure", c.dir(memory)), c.either("memory", "memory.pressure")), "some avg10=%f", &percent)
	return percent / 100
}

// OOMKills counts the processes of the group that the kernel has killed for memory, whoever was short of it.
func (g *Group) OOMKills() int64 {
	return field(read(g.dir(memory), g.either("memory.oom_control", "memory.events")), "oom_kill")
}

// OutOfProcesses reports whether a fork has failed at the group's own limit.
func (g *Group) OutOfProcesses() bool {
	if field(read(g.dir(pids), "pids.events"), "max") == 0 {
		return false
	}
	// The count includes failures at a parent's limit, and those that Kill causes.
	// Before Linux 6.1 there is no peak to tell them by.
	if peak := read(g.dir(pids), "pids.peak"); peak != "" {
		return number(peak) >= g.Limits.Processes
	}
	return number(read(g.dir(pids), "pids.max")) > 0
}

// Account is what the kernel says of a launch that has ended.
type Account struct {
	CPU time.Duration `json:"cpu"`
	// PeakRAM leaves out as much cache as there was at the end. It is zero on v2 before Linux 5.19.
	PeakRAM int64 `json:"peak_ram"`
	// OOMKilled means that the kernel killed a process for memory, and OverRAM that this was at the group's own limit.
	OOMKilled     bool `json:"oom_killed,omitempty"`
	OverRAM       bool `json:"over_ram,omitempty"`
	OverProcesses bool `json:"over_processes,omitempty"`
}
