package borglet

import (
	"fmt"
	"math/bits"

	"borgcell/borglet/keeper"
	"borgcell/cell"
)

const evictedForProd = "evicted for production: "

// condemn has a running task killed at once. The keeper stores the verdict, so this waits for no commit.
func (a *agent) condemn(t *task, verdict keeper.Verdict) {
	if t.meter.condemned == nil {
		t.meter.condemned = &verdict
		a.keeper.Condemn(t.key(), verdict)
		a.log.Info("killing a task", "job", t.spec().JobName(), "placement", t.id(), "reason", verdict.Reason)
	}
}

// verdictOn returns what the borglet or the kernel had against a launch that has ended, or nil.
func (a *agent) verdictOn(t *task, process keeper.Process) *keeper.Verdict {
	switch account := process.Account; {
	case process.Verdict != nil && process.Verdict.Cause == cell.Exit_EVICTED && process.End.Code == 0:
		return nil // It had finished by the time of the kill, and must not run again.
	case process.Verdict != nil || account == nil || process.TimedOutMS != 0:
		return process.Verdict
	case account.OverRAM:
		return new(outgrew(cell.RAM, t.need()[cell.RAM], process.Group.Limits.RAM))
	case account.OverProcesses:
		return new(outOfProcesses(process.Group.Limits.Processes))
	case account.OOMKilled && t.placement.AllocId != 0:
		return new(a.eviction(t, "its alloc or its machine ran out of memory, and the kernel killed it although it was within its own limit"))
	case account.OOMKilled:
		return new(a.eviction(t, "its machine ran out of memory, and the kernel killed it although it was within its own limit"))
	}
	return nil
}

// eviction blames production only where there is some, and the task is not of it.
func (a *agent) eviction(t *task, why string) keeper.Verdict {
	if !a.isProd(t) && a.room.prodRAM() > 0 {
		why = evictedForProd + why
	}
	return keeper.Verdict{Cause: cell.Exit_EVICTED, Reason: why}
}

func overLimit(format string, args ...any) keeper.Verdict {
	return keeper.Verdict{Cause: cell.Exit_OVER_LIMIT, Reason: fmt.Sprintf(format, args...)}
}

func outgrew(d cell.Dimension, limit, peak int64) keeper.Verdict {
	what := map[cell.Dimension]string{cell.RAM: "memory", cell.Disk: "disk"}[d]
	return overLimit("outgrew its own %s limit of %s, with a peak of %s: try %s = %q",
		what, cell.FormatSize(limit), roughSize(peak), d, cell.FormatSize(largerSize(peak)))
}

func outOfProcesses(limit int64) keeper.Verdict {
	return overLimit("outgrew its own limit of %d processes and threads: unless it forks without end, ask for more ram, which raises that limit", limit)
}

func roughSize(bytes int64) string {
	return cell.FormatSize((bytes + cell.MiB - 1) / cell.MiB * cell.MiB)
}

// largerSize is a round size about half as large again. A task that was cut off has not shown all that it needs.
func largerSize(peak int64) int64 {
	size := max(peak+peak/2, 4*cell.MiB)
	step := int64(1) << (bits.Len64(uint64(size)) - 3)
	return (size + step - 1) / step * step
}

var shellStatuses = map[int32]string{
	126: "a command was found but could not be run",
	127: "a command was not found",
}

// TimeLimitReason is the reason of a TIMED_OUT exit.
func TimeLimitReason(spec *cell.JobSpec) string {
	return "reached its time_limit of " + cell.FormatDuration(spec.GetTimeLimit().AsDuration())
}

func (a *agent) exitOf(t *task, process keeper.Process) *cell.Exit {
	spec, end := t.spec(), process.End
	exit := &cell.Exit{Cause: end.Cause, Reason: validText(end.Reason), AtMs: end.AtMS, Peak: peakOf(t.meter, process)}
	if end.Code != keeper.NoCode {
		exit.Code = new(end.Code)
	}
	if verdict := a.verdictOn(t, process); verdict != nil {
		exit.Cause, exit.Reason = verdict.Cause, verdict.Reason
	} else if process.TimedOutMS != 0 {
		exit.Cause, exit.Reason = cell.Exit_TIMED_OUT, TimeLimitReason(spec)
		if process.Killed {
			exit.Reason += killedSuffix
		}
	} else if meaning := shellStatuses[end.Code]; meaning != "" && end.Cause == cell.Exit_EXITED && spec.GetShell() != "" {
		exit.Reason += fmt.Sprintf(", which from a shell means that %s (its stderr says which)", meaning)
	}
	return exit
}
