package isolate

import "errors"

// Pace is how non-prod as a whole gets the CPU.
type Pace int

const (
	// Yielding runs it only when prod does not want to, but for 3 parts in 10,000.
	Yielding Pace = iota
	// Relieved is Yielding with 3 parts in 100. Prod can then be kept waiting, so it is for when prod leaves nothing.
	Relieved
	// Throttled holds it to a tenth of a core, which slows its growth.
	Throttled
	// Hastened makes it prod's equal, because a killed process needs the CPU to give its memory back.
	Hastened
)

// SetPace does nothing in a tree that does not share the CPU.
func (t *Tree) SetPace(pace Pace) error {
	if !t.SharesCPU() {
		return nil
	}
	// An idle cgroup's weight is fixed at 3 thousandths of a core's, so it is prod's that varies.
	prodMillis, idle, quota := int64(10_000), "1", t.Top.either("-1", "max")
	var nonProdMillis int64
	switch pace {
	case Relieved:
		prodMillis = 100
	case Throttled:
		quota = "10000"
	case Hastened:
		idle, nonProdMillis = "0", prodMillis
	}
	nonProd := t.Class(false)
	err := write(nonProd.dir(cpu), "cpu.idle", idle)
	if err != nil || pace == Hastened { // Before Linux 5.15, the least weight has to do.
		err = nonProd.setCPUWeight(nonProdMillis)
	}
	return errors.Join(err, t.Class(true).setCPUWeight(prodMillis),
		optional(write(nonProd.dir(cpu), t.Top.either("cpu.cfs_quota_us", "cpu.max"), quota)))
}
