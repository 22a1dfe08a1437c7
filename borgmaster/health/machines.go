package health

import (
	"fmt"
	"time"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/state"
)

const (
	// drainsExplained bounds the work, since what holds a drain up may take a look at every machine.
	drainsExplained = 8
	// A drain's last tasks may take this long to stop after its deadline.
	lateDrain = time.Minute
)

func eventsOf(m *state.Machine) string {
	return "borgcfg get events --machine " + m.Name + " --limit 20"
}

func (e *examination) machines() {
	c := e.Cell
	unreachable, quarantined, closed := e.gather("unreachable", "machine"), e.gather("quarantined", "machine"), e.gather("machine_condition", "machine")
	certificates := e.gather("machine_certificate", "machine")
	var silent []*state.Machine
	for m := range c.Machines() {
		switch {
		case m.Unreachable && (m.Drain == nil || m.Tasks() > 0):
			silent = append(silent, m)
		case m.Unreachable: // It is down for its maintenance.
		case m.QuarantinedUntilMs != 0:
			quarantined.add(warning, m.Name, int64(m.Faults), func() (string, string) {
				return fmt.Sprintf("%s is quarantined, since tasks cannot start there: %s", m.Name, brief(m.LastFault)), eventsOf(m)
			})
		case m.Info.Condition != "":
			closed.add(warning, m.Name, 0, func() (string, string) {
				return fmt.Sprintf("%s takes no new tasks: %s", m.Name, brief(m.Info.Condition)), "borgcfg get machines " + m.Name
			})
		}
		if !m.Unreachable {
			e.certificate(certificates, m.Name, m.Certificate, "borgcfg get machines "+m.Name)
		}
	}
	for _, m := range silent {
		unreachable.add(severe(3*len(silent) > c.MachineCount(), critical, warning), m.Name, int64(m.Tasks()), func() (string, string) {
			return fmt.Sprintf("%s is unreachable, with %s", m.Name, cell.Count(m.Tasks(), "task")), eventsOf(m)
		})
	}
}

func (e *examination) drains() {
	stuck, going := e.gather("drain_stuck", "machine"), e.gather("draining", "machine")
	waits := views.NewDrainWaits(e.Cell, e.Now)
	for i, m := range e.Cell.Draining() {
		var job, obstacle string
		if i < drainsExplained {
			job, obstacle = waits.Obstacle(m)
		}
		switch tasks := cell.Count(m.Tasks(), "task"); {
		case obstacle != "":
			stuck.add(warning, m.Name, -m.Drain.DeadlineMs, func() (string, string) {
				return fmt.Sprintf("The drain of %s waits for %s: %s", m.Name, job, brief(obstacle)), "borgcfg status " + job
			})
		case e.since(m.Drain.DeadlineMs) > lateDrain:
			stuck.add(warning, m.Name, -m.Drain.DeadlineMs, func() (string, string) {
				return fmt.Sprintf("%s still has %s, %s after the deadline of its drain", m.Name, tasks, e.span(m.Drain.DeadlineMs)), eventsOf(m)
			})
		default:
			going.add(notice, m.Name, -m.Drain.DeadlineMs, func() (string, string) {
				return fmt.Sprintf("%s is draining, with %s left", m.Name, tasks), eventsOf(m)
			})
		}
	}
}

func (e *examination) restore() {
	if e.Cell.Paused() {
		awaited := e.gather("restore_paused", "machine")
		for _, name := range e.Cell.MachinesWith(cell.Machine_AWAITED) {
			awaited.add(critical, name, 0, func() (string, string) {
				return "The restored cell schedules nothing until it has heard from " + name, "borgcfg get machines"
			})
		}
	}
	unknown := e.gather("unknown_tasks", "job")
	for job, tasks := range e.Cell.UnknownJobs() {
		unknown.add(warning, job, int64(tasks), func() (string, string) {
			return fmt.Sprintf("Machines run %s of %s that the restored cell does not know", cell.Count(tasks, "task"), job), "borgcfg get unknown"
		})
	}
}
