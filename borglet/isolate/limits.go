package isolate

import (
	"io/fs"
	"slices"

	"borgcell/cell"
)

// leastRAM is enough to start a process. Under less, it would be the keeper's fork that fails.
const leastRAM = 4 * cell.MiB

// Limits are what a task or an alloc may use.
type Limits struct {
	// CPUMillis is a weight, not a ceiling.
	CPUMillis int64 `json:"cpu_millis"`
	RAM       int64 `json:"ram"`
	// Processes counts threads too.
	Processes int64 `json:"processes"`
	// HiddenGPUs are the minor numbers of the NVIDIA devices that it cannot open.
	HiddenGPUs []uint32 `json:"hidden_gpus,omitempty"`
}

// Group is the cgroup of one launch.
type Group struct {
	Cgroup
	Limits Limits `json:"limits"`
	// Alloc, if set, limits the cgroup's parent.
	Alloc *Limits `json:"alloc,omitempty"`
}

// LimitsFor returns the limits that go with a request. Processes grow with memory, which is what they cost,
// but asking for less memory than the default takes none away.
func (t *Tree) LimitsFor(request cell.Amount) Limits {
	return Limits{
		CPUMillis: request[cell.CPU],
		RAM:       max(request[cell.RAM], leastRAM),
		Processes: min(512+max(request[cell.RAM], cell.DefaultRAM)/(512*cell.KiB), t.processes/4),
	}
}

func (c Cgroup) memoryLimitFile() string { return c.either("memory.limit_in_bytes", "memory.max") }

func (c Cgroup) limitProcesses(limit int64) error {
	return optional(writeNumber(c.dir(pids), "pids.max", limit))
}

// setCPUWeight gives a core the kernel's default weight.
func (c Cgroup) setCPUWeight(millis int64) error {
	if c.V2 {
		return optional(writeNumber(c.dir(cpu), "cpu.weight", min(max(millis/10, 1), 10_000)))
	}
	return optional(writeNumber(c.dir(cpu), "cpu.shares", min(max(millis*1024/1000, 2), 1<<18)))
}

func (c Cgroup) ioWeightFiles() []string {
	return []string{c.either("blkio.bfq.weight", "io.bfq.weight"), c.either("blkio.weight", "io.weight")}
}

// setIOWeight takes 10 to 1,000, which all of the kernel's schedulers do.
func (c Cgroup) setIOWeight(weight int64) error {
	err := fs.ErrNotExist
	for _, name := range c.ioWeightFiles() {
		if writeNumber(c.dir(blkio), name, weight) == nil {
			err = nil
		}
	}
	return err
}

func (c Cgroup) hasIOWeight() bool {
	return slices.ContainsFunc(c.ioWeightFiles(), func(name string) bool { return read(c.dir(blkio), name) != "" })
}
