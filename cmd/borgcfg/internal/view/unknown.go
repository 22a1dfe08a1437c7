package view

import "borgcell/cell/api"

// Unknown makes the table of `get unknown`.
func Unknown(tasks []*api.UnknownStatus) *Table {
	return tableOf(tasks, func(task *api.UnknownStatus) []string {
		return []string{
			task.Name, task.State, task.Machine, unlessZero(uint32(task.Pid)), age(task.Started),
			cpuAndRAM(task.Resources), numbers(task.Gpus), numbers(task.Ports), task.Reason,
		}
	}, "NAME", "STATE", "MACHINE", "PID", "TIME", "REQUEST", "GPUS", "PORTS", "REASON")
}
