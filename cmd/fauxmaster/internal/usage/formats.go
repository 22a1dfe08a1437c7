package usage

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"borgcell/cell"
	"borgcell/cmd/fauxmaster/internal/tracefile"
)

// Formats has a reader for each kind of trace file.
var Formats = map[string]func(path string) (Trace, error){
	"bitbrains":        readBitbrains,
	"google2011-usage": readGoogle,
}

// amount counts in thousandths of the trace's own units, so that rounding does not show in a score.
func amount(cpu, ram float64) cell.Amount {
	return cell.Amount{cell.CPU: int64(math.Round(cpu * 1000)), cell.RAM: int64(math.Round(ram * 1000))}
}

// readBitbrains gives the VMs in numeric order. A VM's limit is its provision.
func readBitbrains(path string) (Trace, error) {
	const vm, seconds, cpuLimit, cpuUsed, ramLimit, ramUsed = 0, 1, 3, 4, 6, 7
	columns := []string{"vm", "timestamp", "cores", "CPU provisioned", "CPU usage", "CPU percent", "memory provisioned", "memory usage"}
	vms := map[float64][]reading{}
	err := tracefile.Read(path, columns, func(row *tracefile.Row) {
		id := row.Number(vm)
		vms[id] = append(vms[id], newReading(row.Number(seconds),
			amount(row.Number(cpuLimit), row.Number(ramLimit)), amount(row.Number(cpuUsed), row.Number(ramUsed))))
	})
	if err != nil {
		return nil, err
	}
	return align(vms, cmp.Compare)
}

// jobDay names a series of the Google trace.
type jobDay struct{ job, day uint64 }

// readGoogle gives the series by day and then by job, so that a machine has different jobs on
// one day. The trace has no requests: every limit is taken to be 100%.
func readGoogle(path string) (Trace, error) {
	const name, step, cpuUsed, ramUsed = 0, 1, 2, 3
	series := map[jobDay][]reading{}
	err := tracefile.Read(path, []string{"series", "step", "cpu_percent", "memory_percent"}, func(row *tracefile.Row) {
		var key jobDay
		if _, err := fmt.Sscanf(row.Text(name), "vm_%d_%d\n", &key.job, &key.day); err != nil {
			row.Reject(errors.New("a series must be named vm_JOB_DAY"))
		}
		series[key] = append(series[key], newReading(row.Number(step)*Step.Seconds(),
			amount(100, 100), amount(row.Number(cpuUsed), row.Number(ramUsed))))
	})
	if err != nil {
		return nil, err
	}
	return align(series, func(a, b jobDay) int { return cmp.Or(cmp.Compare(a.day, b.day), cmp.Compare(a.job, b.job)) })
}
