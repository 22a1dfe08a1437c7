package query

import (
	"slices"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// machinesPerRead bounds how long the view is held to add up usage.
const machinesPerRead = 16

// usage is what one answer has fetched from the masters that poll the machines. Each machine is asked about once.
type usage struct {
	// bySlot is for tasks. A slot that has gone to another machine does no harm, since no two placements have one id.
	bySlot []*cell.Usage
	// summed holds the machines that have been added to byJob.
	summed map[string]bool
	byJob  map[string]*jobUsage
}

type jobUsage struct{ used, wasted cell.Amount }

var noReport = &cell.Usage{}

func fetchTaskUsage(r *run, rows []row) {
	var machines []string
	var slots []int
	for i := range rows {
		if p := &rows[i].task.Placed; p.Placement != nil {
			if lacking := p.Slot + 1 - len(r.usage.bySlot); lacking > 0 {
				r.usage.bySlot = append(r.usage.bySlot, make([]*cell.Usage, lacking)...)
			}
			if r.usage.bySlot[p.Slot] == nil {
				r.usage.bySlot[p.Slot], machines, slots = noReport, append(machines, p.Machine), append(slots, p.Slot)
			}
		}
	}
	if machines != nil {
		reports := r.Usage(r.ctx, machines)
		for i, name := range machines {
			if report := reports[name]; report != nil {
				r.usage.bySlot[slots[i]] = report
			}
		}
	}
	for i := range rows {
		if t := &rows[i].task; t.Placed.Placement != nil {
			report := r.usage.bySlot[t.Placed.Slot]
			if at := slices.Index(report.PlacementIds, t.Placed.Id); at >= 0 && at < len(report.CpuMillis) && at < len(report.RamBytes) {
				t.sampled, t.cpuMillis, t.ramBytes = true, report.CpuMillis[at], report.RamBytes[at]
			}
		}
	}
}

func fetchJobUsage(r *run, rows []row, _ needs) error {
	u := &r.usage
	if u.summed == nil {
		u.summed, u.byJob = map[string]bool{}, map[string]*jobUsage{}
	}
	var machines []string
	want := func(machine string) {
		if !u.summed[machine] {
			u.summed[machine], machines = true, append(machines, machine)
		}
	}
	for i := range rows {
		r.View.Read(func(c *state.Cell) {
			if job := c.JobNamed(rows[i].status.(*api.JobStatus).Name); job != nil && len(u.summed) < c.MachineCount() {
				for m := range job.Machines() {
					want(m.Name)
				}
				for _, p := range job.Leaving() {
					want(p.Machine)
				}
			}
		})
	}
	reports := r.Usage(r.ctx, machines)
	byID := map[uint64]*jobUsage{}
	for some := range slices.Chunk(machines, machinesPerRead) {
		r.View.Read(func(c *state.Cell) {
			for _, name := range some {
				if m := c.Machine(name); m != nil {
					u.addMachine(c, m, reports[name], byID)
				}
			}
		})
		if err := r.pace(); err != nil {
			return err
		}
	}
	for i := range rows {
		job := rows[i].status.(*api.JobStatus)
		if sum := u.byJob[job.Name]; sum != nil {
			job.Used, job.Wasted = sum.used.Resources(), sum.wasted.Resources()
		}
	}
	return nil
}

// addMachine counts no waste against a task that uses more than it asks for.
func (u *usage) addMachine(c *state.Cell, m *state.Machine, report *cell.Usage, byID map[uint64]*jobUsage) {
	for sample := range views.Samples(m, report) {
		sum := byID[sample.JobId]
		if sum == nil {
			name := c.Job(sample.JobId).Name
			if u.byJob[name] == nil {
				u.byJob[name] = &jobUsage{}
			}
			sum = u.byJob[name]
			byID[sample.JobId] = sum
		}
		requested := c.VersionOf(sample.Placement).Spec.Resources
		for d, asked := range [...]int64{cell.CPU: requested.GetCpuMillis(), cell.RAM: requested.GetRamBytes()} {
			sum.used[d] += sample.Used[d]
			sum.wasted[d] += max(asked-sample.Used[d], 0)
		}
	}
}
