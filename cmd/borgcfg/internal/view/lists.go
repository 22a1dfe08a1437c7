package view

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/operate"
)

// Jobs makes the table of `get jobs`.
func Jobs(jobs []*api.JobStatus) *Table {
	return tableOf(jobs, func(job *api.JobStatus) []string {
		return []string{job.Name, job.Kind, job.State, fmt.Sprint(job.Priority), fmt.Sprint(job.Version), age(job.Submitted), unfinishedRollout(job), operate.Summary(job)}
	}, "NAME", "KIND", "STATE", "PRIORITY", "VERSION", "AGE", "ROLLOUT", "TASKS")
}

func unfinishedRollout(job *api.JobStatus) string {
	if !operate.Unfinished(job) {
		return ""
	}
	return job.Rollout.State
}

// Tasks makes the table of `get tasks`.
func Tasks(tasks []*api.TaskStatus) *Table {
	tasks = withOthers(tasks)
	version := versionIfMixed(tasks)
	var lastWhy string
	return tableOf(tasks, func(task *api.TaskStatus) []string {
		var exitCode, ran string
		if task.ExitCode != nil {
			exitCode = fmt.Sprint(*task.ExitCode)
		}
		if ran = age(task.Started); task.Started != nil && task.Ended != nil {
			ran = console.Span(task.Ended.AsTime().Sub(task.Started.AsTime()))
		}
		var addresses string
		if task.Ended == nil { // A finished task's ports may be another's by now.
			addresses = pairs(task.Ports, func(port uint32) string { return net.JoinHostPort(task.Host, fmt.Sprint(port)) })
		}
		reason := task.Reason
		if task.State == "succeeded" {
			reason = ""
		}
		why := task.Why
		if why != "" && why == lastWhy { // It is long, and the same for all of a job's tasks.
			why = "as above"
		}
		lastWhy = task.Why
		return []string{task.Name, task.State, task.Health, task.Machine, task.Alloc, numbers(task.Gpus), version(task), unlessZero(task.Attempt), ran, exitCode, addresses, reason, why}
	}, "NAME", "STATE", "HEALTH", "MACHINE", "ALLOC", "GPUS", "VERSION", "ATTEMPT", "TIME", "EXIT", "PORTS", "REASON", "WHY")
}

// Machines makes the table of `get machines`.
func Machines(machines []*api.MachineStatus) *Table {
	return tableOf(machines, func(machine *api.MachineStatus) []string {
		return slices.Concat(
			[]string{machine.Name, machine.State, machine.Pool, machine.Address, fmt.Sprint(machine.Tasks)},
			fullness(machine.Allocated, machine.Capacity),
			[]string{machine.GpuModel, cpuAndRAM(machine.Used), cpuAndRAM(machine.Reclaimed), machine.Isolation, machine.Version, pairs(machine.Attrs, verbatim), strings.Join(machine.Notes, "; ")})
	}, slices.Concat([]string{"NAME", "STATE", "POOL", "ADDRESS", "TASKS"}, dimensionTitles(), []string{"GPU-MODEL", "USED", "RECLAIMED", "ISOLATION", "VERSION", "ATTRS", "NOTES"})...)
}

// cpuAndRAM makes one cell of both, which is empty if there is neither.
func cpuAndRAM(resources *cell.Resources) string {
	if resources.Amount() == (cell.Amount{}) {
		return ""
	}
	return strings.Join(usageCells(resources.Amount()), ",")
}

// fullness makes a cell for each dimension, empty where there is none of it.
func fullness(allocated, capacity *cell.Resources) []string {
	cells := make([]string, cell.Dimensions)
	for d := range cell.Dimensions {
		if part, whole := allocated.Amount()[d], capacity.Amount()[d]; part+whole > 0 {
			cells[d] = fraction(d, part, whole)
		}
	}
	return cells
}

func fraction(d cell.Dimension, part, whole int64) string {
	return quantity(d, part) + "/" + quantity(d, whole)
}

func dimensionTitles() (titles []string) {
	for d := range cell.Dimensions {
		titles = append(titles, strings.ToUpper(d.String()))
	}
	return titles
}

// Masters makes the table of `get masters`.
func Masters(masters []*api.MasterStatus) *Table {
	return tableOf(masters, func(master *api.MasterStatus) []string {
		return []string{master.Address, master.State, fmt.Sprint(master.Leader), fmt.Sprint(master.Machines), master.HttpAddress, master.Version, strings.Join(master.Notes, "; ")}
	}, "ADDRESS", "STATE", "LEADER", "MACHINES", "HTTP", "VERSION", "NOTES")
}

// Events makes the table of `get events`.
func Events(events []*api.EventStatus) *Table {
	return tableOf(events, func(event *api.EventStatus) []string {
		return []string{console.Clock(event.Time.AsTime()), event.Kind, event.Subject, event.Machine, event.Actor, event.Message}
	}, "TIME", "EVENT", "SUBJECT", "MACHINE", "BY", "MESSAGE")
}

// Tokens makes the table of `get tokens`.
func Tokens(tokens []*api.TokenStatus) *Table {
	return tableOf(tokens, func(token *api.TokenStatus) []string {
		return []string{token.Id, token.Kind, token.User, token.Creator, console.Moment(token.Expires.AsTime())}
	}, "ID", "KIND", "FOR", "CREATOR", "EXPIRES")
}

func age(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return console.Age(t.AsTime())
}

func quantity(d cell.Dimension, amount int64) string {
	if amount == 0 {
		return "0"
	}
	return d.Format(amount)
}

func unlessZero(number uint32) string {
	if number == 0 {
		return ""
	}
	return fmt.Sprint(number)
}

func numbers(values []uint32) string {
	var parts []string
	for _, value := range values {
		parts = append(parts, fmt.Sprint(value))
	}
	return strings.Join(parts, ",")
}

func verbatim(text string) string { return text }

func pairs[V any](values map[string]V, show func(V) string) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		parts = append(parts, key+"="+show(values[key]))
	}
	return strings.Join(parts, ",")
}
