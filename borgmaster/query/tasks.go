package query

import (
	"context"
	"math"
	"runtime"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

const (
	// tasksPerRead and jobsPerRead bound how long a scan holds the view.
	tasksPerRead = 512
	jobsPerRead  = 512
	// mostExplained bounds the jobs that one answer explains, since each costs the leader a look at every machine.
	mostExplained = 100
	whyPatience   = 2 * time.Second
)

var taskStates = []string{views.Pending, views.Queued, views.Starting, views.Running, views.Stopping, views.Succeeded, views.Failed, views.Killed}

// task is a row that has no message yet. Its common fields are read straight from the records.
type task struct {
	views.TaskRecords
	// run is set once why may be asked.
	run     *run
	sampled bool
	// cpuMillis and ramBytes are what it uses, if it has been sampled.
	cpuMillis, ramBytes int64
}

func (t *task) describe() *api.TaskStatus {
	described := t.Status()
	if described.Why = t.why(); t.sampled {
		described.Used = &cell.Resources{CpuMillis: t.cpuMillis, RamBytes: t.ramBytes}
	}
	return described
}

// why asks the leader, once for each job.
func (t *task) why() string {
	r := t.run
	if r == nil || t.State != views.Pending && !t.AwaitsSuccessor() {
		return ""
	}
	why, known := r.whys[t.Job.Name]
	if known {
		return why
	} else if len(r.whys) >= mostExplained {
		return "see `borgcfg why " + t.Job.Name + "`"
	}
	ctx, cancel := context.WithTimeout(r.ctx, whyPatience)
	defer cancel()
	explanation, err := api.NewMasterClient(r.API).Why(ctx, &api.WhyRequest{Job: t.Job.Name})
	if why = explanation.GetSummary(); err != nil {
		why = "not known: " + status.Convert(err).Message()
	}
	r.whys[t.Job.Name] = why
	return why
}

// wantedRange is a range whose job has passed the coarse terms.
type wantedRange struct {
	Range
	// spec is the one that passed. states is nil if any will do.
	spec   *cell.JobSpec
	job    *cell.Job
	states []string
}

// scanTasks copies pointers to records while it holds the view, and does all else after.
func scanTasks(r *run, each yield) error {
	ranges, err := r.Tasks(r.ctx, r.request.Name)
	if err != nil {
		return err
	}
	rows := make([]row, 0, tasksPerRead)
	for some := range slices.Chunk(ranges, jobsPerRead) {
		wanted, err := r.ruleOut(some)
		for err == nil && len(wanted) > 0 {
			r.position = r.View.Read(func(c *state.Cell) { rows, wanted = gather(c, rows[:0], wanted) }).Position
			var more bool
			if more, err = each(rows); !more {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ruleOut evaluates the coarse terms once for a job, or once for each state that its tasks are in.
func (r *run) ruleOut(ranges []Range) (wanted []wantedRange, err error) {
	byState := slices.ContainsFunc(r.coarse, func(term *expression) bool { return term.grain == perState })
	var candidates []wantedRange
	r.View.Read(func(c *state.Cell) {
		for _, tasks := range ranges {
			if job := c.JobNamed(tasks.Job); job != nil {
				candidate := wantedRange{Range: tasks, job: job.Job, spec: job.Spec}
				if byState {
					candidate.states = slices.DeleteFunc(slices.Clone(taskStates), func(s string) bool { return !views.MayHaveTasks(job, s) })
				}
				candidates = append(candidates, candidate)
			}
		}
	})
	probe := &row{}
	fails := func(taskState string) bool {
		probe.task.State = taskState
		return slices.ContainsFunc(r.coarse, func(term *expression) bool { return !term.evaluate(probe).is(true) })
	}
	for _, candidate := range candidates {
		probe.task.Job, probe.task.Spec = candidate.job, candidate.spec
		if candidate.states = slices.DeleteFunc(candidate.states, fails); len(candidate.states) > 0 || !byState && !fails("") {
			wanted = append(wanted, candidate)
		}
		if err := r.pace(); err != nil {
			return nil, err
		}
	}
	return wanted, nil
}

// gather fills rows, which has room for tasksPerRead, and returns the ranges that are left.
func gather(c *state.Cell, rows []row, wanted []wantedRange) ([]row, []wantedRange) {
	for looks := tasksPerRead; len(wanted) > 0; wanted = wanted[1:] {
		w := &wanted[0]
		job := c.Job(w.job.Id)
		if job != nil {
			preload(job, w.First, min(w.End, w.First+uint32(looks)))
		}
		for ; job != nil && w.First < w.End; w.First++ {
			if looks--; looks < 0 {
				return rows, wanted
			}
			rows = rows[:len(rows)+1]
			next := &rows[len(rows)-1]
			t := &next.task
			t.Gather(c, job, w.First)
			next.status, t.Spec, t.run, t.sampled = nil, w.spec, nil, false
			if t.State == "" || w.states != nil && !slices.Contains(w.states, t.State) {
				rows = rows[:len(rows)-1]
			}
		}
	}
	return rows, nil
}

// preload reads some placements in loops so tight that the processor fetches many from memory at once.
// They lie scattered, and waiting for each in turn would be most of a scan.
func preload(job *state.Job, first, end uint32) {
	var room [tasksPerRead]*cell.Placement
	placements := room[:0]
	for index := first; index < end; index++ {
		if p, _ := job.Pair(index); p != nil {
			placements = append(placements, p)
		}
	}
	var sum int
	for _, p := range placements {
		sum += len(p.StopReason) + len(p.Machine) + int(p.AllocId)
	}
	for _, p := range placements {
		sum += int(p.Progress.GetPhase()) + int(p.Machine[0])
	}
	runtime.KeepAlive(sum)
}

func fetchForTasks(r *run, rows []row, wanted needs) error {
	if r.whys == nil {
		r.whys = map[string]string{}
	}
	for i := range rows {
		if rows[i].status = nil; wanted&needsWhy != 0 { // A message that was made for the filter may lack what is fetched now.
			rows[i].task.run = r
		}
	}
	if wanted&needsUsage != 0 {
		fetchTaskUsage(r, rows)
	}
	for len(rows) > 0 && wanted&needsEnd != 0 {
		first, together := &rows[0].task, 1
		if views.Finished(first.State) && first.Last == nil {
			for together < len(rows) && rows[together].task.Job.Id == first.Job.Id && rows[together].task.Index-rows[together-1].task.Index < 16 {
				together++
			}
			if err := r.fetchEnds(rows[:together]); err != nil {
				return err
			}
		}
		rows = rows[together:]
	}
	return nil
}

// fetchEnds takes neighbouring tasks of one job, in order.
func (r *run) fetchEnds(rows []row) error {
	ended, err := r.Ended(r.ctx, r.position, rows[0].task.Job, rows[0].task.Index, rows[len(rows)-1].task.Index)
	r.View.Read(func(c *state.Cell) {
		for _, p := range ended {
			for len(rows) > 1 && rows[0].task.Index < p.Index {
				rows = rows[1:]
			}
			if t := &rows[0].task; t.Index == p.Index && views.Finished(t.State) && views.MayHaveEnded(t.State, p) {
				t.Last, t.KeepMs, t.Placed.On = p, 0, nil
				if m := c.Machine(p.Machine); m != nil {
					t.KeepMs, t.Placed.On = m.Info.KeepFinishedMs, m.Machine
				}
			}
		}
	})
	return err
}

// extendTasks gives most fields a way to be read with no message. Any other is read from one, with all that it could need.
func extendTasks(s schema) {
	for _, f := range s {
		f.needs = needsUsage | needsEnd
	}
	quick := func(name string, g grain, n needs, read func(*row) value) {
		s[name].grain, s[name].needs, s[name].read = g, n, read
	}
	quick("job", perJob, 0, func(r *row) value { return text(r.task.Job.Name) })
	quick("owner", perJob, 0, func(r *row) value { return text(r.task.Spec.Owner) })
	quick("priority", perJob, 0, func(r *row) value { return number(r.task.Spec.GetPriority()) })
	quick("band", perJob, 0, func(r *row) value { return text(cell.BandOf(r.task.Spec.GetPriority()).String()) })
	quick("state", perState, 0, func(r *row) value { return text(r.task.State) })
	quick("name", perRow, 0, func(r *row) value { return text(cell.TaskName(r.task.Job.Name, r.task.Index)) })
	quick("index", perRow, 0, func(r *row) value { return number(r.task.Index) })
	quick("health", perRow, 0, func(r *row) value { return text(r.task.Health()) })
	quick("alloc", perRow, 0, func(r *row) value { return text(r.task.Placed.Alloc) })
	quick("host", perRow, 0, func(r *row) value { return text(r.task.Host()) })
	quick("pid", perRow, 0, func(r *row) value { return number(r.task.Pid()) })
	quick("why", perRow, needsWhy, func(r *row) value { return text(r.task.why()) })
	quick("machine", perRow, needsEnd, func(r *row) value { return text(r.task.Run().GetMachine()) })
	quick("attempt", perRow, needsEnd, func(r *row) value { return number(r.task.Attempt()) })
	quick("version", perRow, needsEnd, func(r *row) value { return number(r.task.Version()) })
	quick("reason", perRow, needsEnd, func(r *row) value { return text(r.task.Reason()) })
	quick("started", perRow, needsEnd, func(r *row) value { return moment(r.task.Run().GetProgress().GetStartedMs()) })
	quick("ended", perRow, needsEnd, func(r *row) value { return moment(r.task.EndedMs()) })
	quick("exit_code", perRow, needsEnd, func(r *row) value {
		if code := r.task.ExitCode(); code != nil {
			return number(*code)
		}
		return value{}
	})
	for d := range cell.Dimensions {
		stored, scale := d.String()+"_bytes", 1.0
		if d == cell.CPU || d == cell.GPU {
			stored, scale = d.String()+"_millis", 1000
		}
		for name, scale := range map[string]float64{stored: 1, d.String(): scale} {
			quick("requested."+name, perRow, 0, func(r *row) value { return number(float64(r.task.Requested().Amount()[d]) / scale) })
			quick("used."+name, perRow, needsUsage, func(r *row) value {
				if !r.task.sampled {
					return value{}
				}
				return number(float64(cell.Amount{cell.CPU: r.task.cpuMillis, cell.RAM: r.task.ramBytes}[d]) / scale)
			})
		}
	}
	s["labels"] = textMap("labels", perJob, 0, func(r *row) map[string]string { return r.task.Spec.Labels })
	s["attrs"] = textMap("attrs", perRow, needsEnd, func(r *row) map[string]string { return r.task.Placed.On.GetInfo().GetAttrs() })
	s["state"].words, s["band"].words = taskStates, bandNames()
	s["health"].words = []string{cell.HealthStarting, cell.Healthy, cell.Unhealthy}
	s["name"].shape, s["job"].shape = taskShape, jobShape
}

// ListTasks is the scan alone, for those who want no more than some states.
func ListTasks(ctx context.Context, source Source, request *api.ListTasksRequest, send func(*api.TaskPage) error) error {
	r := &run{Source: source, plan: &plan{compiler: &compiler{}}, ctx: ctx, request: &api.QueryRequest{Name: request.Name}}
	if len(request.States) > 0 {
		r.coarse = []*expression{{grain: perState, evaluate: func(r *row) value { return truth(slices.Contains(request.States, r.task.State)) }}}
	}
	left := math.MaxInt
	if request.Limit > 0 {
		left = int(request.Limit)
	}
	r.meter.since = time.Now()
	return scanTasks(r, func(rows []row) (bool, error) {
		rows = rows[:min(left, len(rows))]
		if err := fetchForTasks(r, rows, needsEnd); err != nil || len(rows) == 0 {
			return err == nil, err
		}
		page := &api.TaskPage{}
		for i := range rows {
			page.Tasks = append(page.Tasks, rows[i].task.describe())
		}
		left -= len(rows)
		return left > 0, send(page)
	})
}
