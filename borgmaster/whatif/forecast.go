package whatif

import (
	"context"
	"fmt"
	"math"
	"sort"

	"borgcell/borgmaster/control"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

func (t *trial) forecast(ctx context.Context, s *submission) *api.JobForecast {
	f, job := &api.JobForecast{Job: s.name}, t.Cell.JobNamed(s.runs)
	if job == nil {
		f.Verdict, f.Summary = "idle", s.name+" is a cron job, and no run of it is simulated."
		return f
	}
	f.Placed, f.Pending = job.LiveTasks(), job.Pending()+job.Deferred()
	for _, d := range t.reply.Displaced {
		if d.EvictedFor == job.Name {
			f.Evicts = append(f.Evicts, d)
		}
	}
	f.Verdict, f.Summary = t.judge(s, job, f)
	if f.Verdict != "fits" && f.Verdict != "idle" && t.explained < maxExplained {
		t.explained++
		f.Why = schedulers.Explain(t.Cell, job, t.Now)
		f.Why.Rollout = control.ExplainRollout(t.Cell, job, t.Now)
	}
	if !t.reply.Incomplete && ctx.Err() == nil {
		f.More = t.headroom(job)
	}
	return f
}

func (t *trial) judge(s *submission, job *state.Job, f *api.JobForecast) (verdict, summary string) {
	unit := "task"
	if job.Spec.Kind == cell.JobSpec_ALLOC_SET {
		unit = "alloc"
	}
	short := fmt.Sprintf("%s would be placed, and %d stay pending", cell.Count(f.Placed, unit), f.Pending)
	if s.pendingBefore > 0 {
		short += fmt.Sprintf(" (%d before the change)", s.pendingBefore)
	}
	lacksMachines := job.Spec.EveryMachine && job.Shortfall() > 0
	switch rollout := job.Rollout; {
	case !job.Active():
		return "idle", s.name + " has ended, and would not run again."
	case job.Waits() || job.After.GetNext() != nil:
		return "waits", s.name + " would wait for other jobs, whose ends are not simulated."
	case job.Spec.Scheduler != "" && f.Pending > 0:
		return "unknown", outside(job)
	case t.reply.Incomplete && (f.Pending > 0 || rollout.GetState() != cell.Rollout_DONE):
		return "unknown", fmt.Sprintf("%s had %s placed and %d pending when the simulation was cut short.", s.name, cell.Count(f.Placed, unit), f.Pending)
	case s.rolls && rollout.GetKind() == cell.Rollout_ROLLBACK:
		return "stuck", fmt.Sprintf("The rollout of %s would fail, and be rolled back: %s.", s.name, rollout.Failure)
	case rollout.GetState() != cell.Rollout_DONE:
		return "stuck", fmt.Sprintf("The rollout of %s would not finish.", s.name)
	case lacksMachines:
		return "partly", fmt.Sprintf("%s would fit in part: its quota leaves %s without a task.", s.name, cell.Count(job.Shortfall(), "machine"))
	case job.Spec.EveryMachine && job.Size() == 0:
		return "no_room", s.name + " would have no task, since it suits no machine."
	case f.Pending > 0 && job.Spec.MaxParallel > 0 && f.Placed >= job.Spec.MaxParallel:
		return "fits", fmt.Sprintf("%s would fit: %s placed, which is its max_parallel.", s.name, cell.Count(f.Placed, unit))
	case f.Pending > 0 && f.Placed > 0:
		return "partly", fmt.Sprintf("%s would fit in part: %s.", s.name, short)
	case f.Pending > 0:
		return "no_room", fmt.Sprintf("%s would not fit: %s.", s.name, short)
	case job.Spec.Opportunistic:
		return "fits", fmt.Sprintf("%s would fit: %s queued, to run as machines have room to spare.", s.name, cell.Count(f.Placed, unit))
	case s.rolls:
		return "fits", fmt.Sprintf("%s would fit: its rollout ends with %s placed.", s.name, cell.Count(f.Placed, unit))
	}
	return "fits", fmt.Sprintf("%s would fit: %s placed.", s.name, cell.Count(f.Placed, unit))
}

// headroom needs no scheduler: like tasks fill each machine in the same way, whatever the order.
func (t *trial) headroom(job *state.Job) *api.Headroom {
	spec, c, now := job.Spec, t.Cell, t.Now
	if !job.Active() || spec.Alloc != "" || spec.EveryMachine || spec.Opportunistic {
		return nil
	}
	var free, evicting uint64
	anchor := c.AnchorOf(job, job.Replicas)
	for m := range c.Machines() {
		if anchor.Trouble == nil && (anchor.Machine == nil || anchor.Machine == m) {
			room := c.RoomOn(job, m, false, now)
			free, evicting = free+uint64(room), evicting+uint64(max(room, c.RoomOn(job, m, true, now)))
		}
	}
	more := &api.Headroom{WithoutEvicting: uint32(min(free, math.MaxUint32)), ByEvicting: uint32(min(evicting, math.MaxUint32))}
	admitted := sort.Search(cell.MaxReplicas, func(tasks int) bool { return c.QuotaRefusal(job, tasks+1, now.UnixMilli()) != "" })
	if admitted < cell.MaxReplicas {
		more.WithinQuota = new(uint32(admitted))
	}
	return more
}
