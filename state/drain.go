package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
)

const (
	defaultDrainDeadline = time.Hour
	maxDrainDeadline     = 365 * cell.Day
)

// Draining returns the machines that are being cleared, those with the nearest deadline first.
func (c *Cell) Draining() []*Machine {
	return slices.SortedFunc(maps.Keys(c.draining), func(a, b *Machine) int {
		return cmp.Or(cmp.Compare(a.Drain.DeadlineMs, b.Drain.DeadlineMs), cmp.Compare(a.Name, b.Name))
	})
}

// Tasks counts what the machine runs, or has yet to stop.
func (m *Machine) Tasks() int { return len(m.Placements) + len(m.Unknown) }

// closedTo lets a draining machine keep its every_machine tasks, through rollouts too, while it has others.
func (m *Machine) closedTo(class *Class) bool {
	return m.Drain != nil && (!class.EveryMachine || m.Drain.Phase != cell.Drain_MOVING)
}

// Drain orders a machine cleared, by the user who acts or else by the machine itself. The deadline may be nil.
// A machine cannot put one off, so a script may repeat its order for as long as it sees a spot notice.
func (tx *Tx) Drain(name string, deadline *durationpb.Duration) error {
	m, err := tx.FindMachine(name)
	if err != nil {
		return err
	}
	within := defaultDrainDeadline
	if deadline != nil {
		if within = deadline.AsDuration(); deadline.CheckValid() != nil || within < 0 || within > maxDrainDeadline {
			return status.Errorf(codes.InvalidArgument, "the deadline must be from 0s to %s", cell.FormatDuration(maxDrainDeadline))
		}
	}
	due := tx.now + within.Milliseconds()
	drain := &cell.Drain{DeadlineMs: due, By: tx.actor, Tasks: uint32(m.Tasks())}
	if m.Drain != nil {
		drain = proto.CloneOf(m.Drain)
		if deadline != nil && drain.Phase != cell.Drain_DRAINED && (tx.actor != "" || due < drain.DeadlineMs) {
			drain.DeadlineMs = due
		}
		drain.By = cmp.Or(drain.By, tx.actor)
	}
	if drain.DeadlineMs != m.Drain.GetDeadlineMs() {
		tx.logMachine("draining", m, "it has %s, and a deadline in %s", cell.Count(m.Tasks(), "task"), cell.FormatDuration(within))
	} else if drain.By != m.Drain.GetBy() {
		tx.logMachine("draining", m, "the machine can no longer call that off")
	}
	if !proto.Equal(drain, m.Drain) {
		tx.updateMachine(m, func(record *cell.Machine) { record.Drain = drain })
	}
	return nil
}

// Undrain has a machine take tasks again, and reports whether it did not. Those that have left do not come back.
func (tx *Tx) Undrain(name string) (bool, error) {
	m, err := tx.FindMachine(name)
	if err != nil || m.Drain == nil {
		return false, err
	}
	if tx.actor == "" && m.Drain.By != "" {
		return false, status.Errorf(codes.PermissionDenied, "%s was drained by %s, so only an admin can undo that: borgcfg undrain %[1]s", name, m.Drain.By)
	}
	tx.updateMachine(m, func(record *cell.Machine) { record.Drain = nil })
	for _, p := range sortedValues(m.Placements) {
		// An alloc comes before its tasks, which stay only if it does.
		if strings.HasSuffix(p.Leaving.GetReason(), drainReason(name)) && m.Placements[p.AllocId].GetLeaving() == nil {
			tx.KeepPlacement(p)
		}
	}
	tx.logMachine("undrained", m, "it takes tasks again")
	return true, nil
}

// drainReason is why tasks leave a machine that is drained.
func drainReason(machine string) string { return "its machine, " + machine + ", is drained" }

// DrainStop is the same with its cause.
func (m *Machine) DrainStop() cell.Stop {
	return cell.Stop{Cause: cell.CauseDrain, Reason: drainReason(m.Name), By: m.Drain.GetBy()}
}

// TurnOut stops a placement on a draining machine, with its gang if it is in one. That spends no retry.
func (tx *Tx) TurnOut(p *cell.Placement) {
	why := tx.machines[p.Machine].DrainStop()
	tx.StopPlacement(p, why)
	if job := tx.jobs[p.JobId]; tx.VersionOf(p).Spec.Gang {
		why.Reason = fmt.Sprintf("task %d of its gang is on %s, which is drained", p.Index, p.Machine)
		for _, member := range job.PlacementsByIndex() {
			tx.StopPlacement(member, why)
		}
	}
}

// SetDrainPhase records how far a drain has come.
func (tx *Tx) SetDrainPhase(m *Machine, phase cell.Drain_Phase) {
	if m.Drain.Phase == phase {
		return
	}
	tx.updateMachine(m, func(record *cell.Machine) { record.Drain.Phase = phase })
	if phase == cell.Drain_DRAINED {
		tx.logMachine("drained", m, "it runs nothing")
	}
}
