package borglet

import (
	"time"

	"borgcell/borglet/isolate"
	"borgcell/borglet/keeper"
	"borgcell/cell"
)

const (
	// Tasks are sampled every sampleInterval, or more often for the sake of a very short start-up window.
	sampleInterval, leastSampleInterval = time.Second, 100 * time.Millisecond
	// idleSampleInterval bounds how long an idle task goes unread.
	idleSampleInterval = time.Minute
	// wakingCPU is how much must have run in a class, beyond what its active tasks did, before the idle ones are read.
	wakingCPU = 5 * time.Millisecond
	// sessionsShare bounds the time that goes to reading /proc, as one part in so many.
	sessionsShare = 100
)

// sampler paces the measuring of tasks.
type sampler struct {
	interval      time.Duration
	prod, nonProd classMeter
	// sessionsDue is when tasks without a cgroup may be sampled again.
	sessionsDue time.Time
}

// classMeter follows the parent cgroup of a class. One read of it shows that a thousand idle tasks still are.
type classMeter struct {
	meter
	// unexplained is CPU time that none of the tasks that were read has accounted for.
	unexplained time.Duration
}

// follow begins to measure a launch that the keeper says is running.
func (a *agent) follow(t *task, process keeper.Process, inherited bool) {
	if t.meter == nil {
		t.meter = newMeter(process)
		t.meter.condemned = process.Verdict
	} else if verdict := t.meter.condemned; verdict != nil && process.Verdict == nil { // It was lost with an earlier keeper.
		a.keeper.Condemn(t.key(), *verdict)
	}
	if inherited {
		if t.meter.group != nil {
			a.sampleGroup(time.Now(), t)
		}
		a.defendWithin(closestWatch)
	}
}

func (a *agent) runSampler() {
	for sleep(a.lifetime, a.sampler.interval) && a.ask(a.sample) == nil {
	}
}

func (a *agent) sample() {
	now := time.Now()
	var prod, nonProd, loose []*task
	for t := range a.room.holders {
		switch m := t.meter; {
		case m == nil || m.sampled.IsZero() && now.Sub(m.started).Abs() < a.sampler.interval/4:
		case m.group == nil || a.tree == nil:
			loose = append(loose, t)
		case a.isProd(t):
			prod = append(prod, t)
		default:
			nonProd = append(nonProd, t)
		}
	}
	if a.tree != nil {
		a.sampleClass(now, &a.sampler.prod, a.tree.Class(true), prod)
		a.sampleClass(now, &a.sampler.nonProd, a.tree.Class(false), nonProd)
	}
	if len(loose) > 0 && now.After(a.sampler.sessionsDue) {
		a.sampleSessions(now, loose)
		a.sampler.sessionsDue = now.Add(min(sessionsShare*time.Since(now), 5*sampleInterval))
	}
	a.checkDisks(now)
	a.lending.stale = true
}

func (a *agent) sampleClass(now time.Time, class *classMeter, parent isolate.Cgroup, tasks []*task) {
	class.unexplained += class.recordCPU(now, parent.CPU())
	var idle []*task
	for _, t := range tasks {
		if m := t.meter; m.idle && now.Sub(m.sampled) < idleSampleInterval {
			idle = append(idle, t)
		} else if spent, first := a.sampleGroup(now, t); !first { // A first sample may go back to before this borglet.
			class.unexplained -= spent
		}
	}
	if class.unexplained > wakingCPU {
		for _, t := range idle {
			t.meter.sampled = now.Add(-a.sampler.interval) // Whatever it has spent, it spent lately.
			a.sampleGroup(now, t)
		}
		class.unexplained = 0
	}
	class.unexplained = max(class.unexplained, -wakingCPU)
}

func (a *agent) sampleGroup(now time.Time, t *task) (spent time.Duration, first bool) {
	m := t.meter
	first, overdue := m.sampled.IsZero(), now.Sub(m.sampled) >= idleSampleInterval
	if spent = m.recordCPU(now, m.group.CPU()); spent > 0 || overdue {
		m.record(cell.RAM, m.group.Memory().WorkingSet)
		if m.group.OutOfProcesses() {
			a.condemn(t, outOfProcesses(m.group.Limits.Processes))
		}
	}
	return spent, first
}

// sampleSessions measures tasks that have no cgroup, and does what little can be done to limit them.
func (a *agent) sampleSessions(now time.Time, tasks []*task) {
	sessions := make(map[int]*isolate.Session, len(tasks))
	for _, t := range tasks {
		sessions[t.meter.session] = &isolate.Session{}
	}
	isolate.MeasureSessions(sessions)
	for _, t := range tasks {
		session, limit := sessions[t.meter.session], t.need()[cell.RAM]
		if t.meter.recordCPU(now, session.CPU) > 0 || session.Resident > limit || t.meter.use[cell.RAM] == 0 {
			t.meter.record(cell.RAM, session.WorkingSet())
		}
		if used := t.meter.use[cell.RAM]; used > limit && limit > 0 {
			a.condemn(t, outgrew(cell.RAM, limit, used))
		}
	}
}
