package monitor

import (
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/state"
)

// maxTasks bounds what ReadTasks gives. Past it, it gives nothing, since a part would pass for the whole.
const maxTasks = 5000

// ShareGauges is what ReadShare gives, and TaskGauges what ReadTasks does.
var ShareGauges, TaskGauges Family

var (
	usedDesc    = ShareGauges.Gauge("borg_used", "What tasks use, in cores or bytes.", "resource")
	taskCPUDesc = TaskGauges.Gauge("borg_task_cpu_cores", "CPU that a task uses.", "task", "machine")
	taskRAMDesc = TaskGauges.Gauge("borg_task_memory_bytes", "A task's working set.", "task", "machine")
)

// UsageOf returns what a machine last reported, or nil unless this master polls it.
type UsageOf func(machine string) *cell.Usage

// ReadShare sums up what the tasks of a master's share use. It adds the samples after it has let commits go on.
func ReadShare(s *Samples, view *state.View, usageOf UsageOf) {
	var used cell.Amount
	var plain []string
	view.Read(func(c *state.Cell) {
		for m := range c.Machines() {
			if m.HasTasksInAllocs() { // Those are in two samples each.
				used = used.Plus(views.MachineUsage(m, usageOf(m.Name)))
			} else {
				plain = append(plain, m.Name)
			}
		}
	})
	for _, machine := range plain {
		usage := usageOf(machine)
		used[cell.CPU] += sum(usage.GetCpuMillis())
		used[cell.RAM] += sum(usage.GetRamBytes())
	}
	s.addAmount(usedDesc, used, measured)
}

func sum(numbers []int64) (total int64) {
	for _, number := range numbers {
		total += number
	}
	return total
}

// ReadTasks gives the usage of each task of a master's share.
func ReadTasks(s *Samples, c *state.Cell, usageOf UsageOf) {
	placements := 0
	for m := range c.Machines() {
		if placements += len(m.Placements); placements > maxTasks {
			return
		}
	}
	for m := range c.Machines() {
		// Both placements of a task that is being replaced may be here, and Prometheus takes a series only once.
		used := map[string]cell.Amount{}
		for sample := range views.Samples(m, usageOf(m.Name)) {
			if !views.IsAlloc(c, sample) {
				task := cell.TaskName(c.Job(sample.JobId).Name, sample.Index)
				used[task] = used[task].Plus(sample.Used)
			}
		}
		for task, amount := range used {
			s.Add(taskCPUDesc, inUnits(amount[cell.CPU], cell.CPU), task, m.Name)
			s.Add(taskRAMDesc, inUnits(amount[cell.RAM], cell.RAM), task, m.Name)
		}
	}
}
