package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/cmd/fauxmaster/internal/tracefile"
)

var (
	machineEventColumns = []string{"time", "machine ID", "event", "platform", "CPU", "memory"}
	taskEventColumns    = []string{
		"time", "missing info", "job ID", "task index", "machine ID", "event", "user", "scheduling class", "priority",
		"CPU request", "memory request", "disk request", "different machines",
	}
)

const (
	machineRemoved = 1

	taskSubmitted, taskScheduled, taskLost = 0, 1, 6

	// Quantities are fractions of the largest machine. Taking that to be large keeps their digits.
	largestCPU, largestRAM = 1_000_000, cell.TiB
	// traceStart is when the trace begins. Time 0 stands for any time before.
	traceStart = 600 * time.Second
	// afterwards stands for any time after its end.
	afterwards = 1<<63 - 1
)

// ReadGoogleSnapshot reads the machines that Google's 2011 trace begins with, and the tasks that ran on them then.
func ReadGoogleSnapshot(machineEvents, taskEvents string) (*Trace, error) {
	return readGoogle(machineEvents, taskEvents, func(r *run) bool { return r.inSnapshot })
}

// ReadGoogle also reads the later tasks. Each time that Borg ran a task counts as a task, and one that it never ran is left out.
func ReadGoogle(machineEvents, taskEvents string) (*Trace, error) {
	return readGoogle(machineEvents, taskEvents, func(*run) bool { return true })
}

// taskKind is what the tasks of one of our jobs have in common.
type taskKind struct {
	job, user string
	priority  uint32
	cpu, ram  int64
	apart     bool
	// submitted goes in whole seconds, since Borg takes in a job's tasks over some microseconds.
	submitted time.Duration
}

// run is one stay of a task on a machine.
type run struct {
	taskKind
	inSnapshot      bool
	started, length time.Duration
}

func readGoogle(machineEvents, taskEvents string, wanted func(*run) bool) (*Trace, error) {
	machines, err := readGoogleMachines(machineEvents)
	if err != nil {
		return nil, err
	}
	runs, end, err := readGoogleRuns(taskEvents)
	if err != nil {
		return nil, err
	}
	var kinds []taskKind
	lengths := map[taskKind][]time.Duration{}
	for _, r := range runs {
		if wanted(r) {
			if lengths[r.taskKind] == nil {
				kinds = append(kinds, r.taskKind)
			}
			lengths[r.taskKind] = append(lengths[r.taskKind], r.length)
		}
	}
	slices.SortStableFunc(kinds, func(a, b taskKind) int { return cmp.Compare(a.submitted, b.submitted) })
	trace, users := &Trace{Machines: machines, End: max(end, time.Second)}, owners{}
	for _, kind := range kinds {
		spec, err := kind.spec(users, len(lengths[kind]))
		if err != nil {
			return nil, fmt.Errorf("%s: job %s: %w", taskEvents, kind.job, err)
		}
		slices.SortFunc(lengths[kind], func(a, b time.Duration) int { return cmp.Compare(b, a) })
		trace.Jobs = append(trace.Jobs, Job{spec, kind.submitted, lengths[kind]})
	}
	return trace, nil
}

// spec maps priorities 0 and 1 to best effort, 2 to 8 to batch, 9 to production and the rest to monitoring. The last two are services.
func (k taskKind) spec(users owners, tasks int) (*cell.JobSpec, error) {
	spec := &cell.JobSpec{
		Kind: cell.JobSpec_BATCH, Owner: users.name(k.user), Replicas: new(uint32(tasks)), Priority: new(k.priority),
		Resources: &cell.Resources{CpuMillis: k.cpu, RamBytes: k.ram},
	}
	switch {
	case k.priority >= 10:
		spec.Kind, spec.Priority = cell.JobSpec_SERVICE, new(cell.Monitoring.Priority()+k.priority-10)
	case k.priority == 9:
		spec.Kind, spec.Priority = cell.JobSpec_SERVICE, new(cell.Production.Priority())
	case k.priority >= 2:
		spec.Priority = new(cell.Batch.Priority() + k.priority - 2)
	}
	if k.apart {
		spec.MaxPerMachine = 1
	}
	return newSpec(spec)
}

func readGoogleMachines(path string) ([]*cell.MachineInfo, error) {
	const at, id, event, cpu, memory = 0, 1, 2, 4, 5
	var machines []*cell.MachineInfo
	places := map[string]int{}
	err := tracefile.Read(path, machineEventColumns, func(row *tracefile.Row) {
		if row.NumberUpTo(at, afterwards) > 0 || row.Text(cpu) == "" || row.Text(memory) == "" {
			return
		}
		place, known := places[row.Text(id)]
		if !known {
			place, places[row.Text(id)], machines = len(machines), len(machines), append(machines, nil)
		}
		if machines[place] = nil; row.Number(event) != machineRemoved {
			machines[place] = &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: scaled(row.Number(cpu), largestCPU), RamBytes: scaled(row.Number(memory), largestRAM)}}
		}
	})
	if machines = slices.DeleteFunc(machines, func(m *cell.MachineInfo) bool { return m == nil }); err == nil && len(machines) == 0 {
		err = errors.New(path + ": it has no machine at time 0")
	}
	return machines, err
}

// readGoogleRuns also returns the time of the last event.
func readGoogleRuns(path string) (runs []*run, end time.Duration, err error) {
	const at, job, index, event, user, priority, cpu, memory, apart = 0, 2, 3, 5, 6, 8, 9, 10, 12
	type task struct{ job, index string }
	submitted, running := map[task]time.Duration{}, map[task]*run{}
	err = tracefile.Read(path, taskEventColumns, func(row *tracefile.Row) {
		micros, t := row.NumberUpTo(at, afterwards), task{row.Text(job), row.Text(index)}
		if micros == afterwards {
			return
		}
		now := max(time.Duration(scaled(micros, int64(time.Microsecond)))-traceStart, 0)
		end = max(end, now)
		switch kind := row.Number(event); {
		case kind == taskSubmitted:
			submitted[t] = now
		case kind == taskScheduled && running[t] == nil && row.Text(cpu) != "" && row.Text(memory) != "":
			since, seen := submitted[t]
			if !seen {
				since = now
			}
			running[t] = &run{inSnapshot: micros == 0, started: now, length: Endless, taskKind: taskKind{
				job: t.job, user: row.Text(user), priority: uint32(min(row.Number(priority), cell.MaxPriority)), apart: row.Text(apart) == "1",
				cpu: scaled(row.Number(cpu), largestCPU), ram: scaled(row.Number(memory), largestRAM), submitted: since.Truncate(time.Second),
			}}
			runs = append(runs, running[t])
		case kind > taskScheduled && kind <= taskLost && running[t] != nil:
			running[t].length = max(now-running[t].started, 0)
			delete(running, t)
			delete(submitted, t)
		}
	})
	return runs, end, err
}
