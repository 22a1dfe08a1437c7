package views

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// MachineState returns up, unreachable, draining or drained. A machine that is shut down for its maintenance is still drained.
func MachineState(m *state.Machine) string {
	if m.Unreachable && m.Drain == nil {
		return "unreachable"
	}
	return DrainState(m)
}

// Machine describes a machine, whose usage may be nil.
func Machine(m *state.Machine, usage *cell.Usage) *api.MachineStatus {
	status := &api.MachineStatus{
		Name: m.Name, State: MachineState(m), Attrs: m.Info.Attrs, Address: m.Address, Pool: m.Info.Pool, GpuModel: m.Info.GpuModel,
		Capacity: m.Capacity.Resources(), Allocated: m.Used.Resources(), Tasks: uint32(m.Tasks()),
		Isolation: cmp.Or(m.Info.Isolation, "none"), Reclaimed: m.ReclaimedIf(m.Lends(usage.GetReclaimed())).Resources(), Used: MachineUsage(m, usage).Resources(),
		KeepFinished: durationpb.New(time.Duration(m.Info.KeepFinishedMs) * time.Millisecond), Ephemeral: m.Info.Ephemeral, Runtime: cmp.Or(m.Info.Runtime, "none"),
		Version: m.Info.Version,
	}
	status.CpuFraction = float64(status.Used.CpuMillis) / float64(max(m.Capacity[cell.CPU], 1))
	status.RamFraction = float64(status.Used.RamBytes) / float64(max(m.Capacity[cell.RAM], 1))
	if m.Unreachable && m.Drain != nil {
		status.Notes = append(status.Notes, "unreachable")
	}
	if m.Drain != nil {
		status.Notes = append(status.Notes, "by order of "+cmp.Or(m.Drain.By, "the machine itself"))
	}
	if m.Info.Ephemeral {
		status.Notes = append(status.Notes, "ephemeral")
	}
	if m.Survey != cell.Machine_SURVEYED {
		status.Notes = append(status.Notes, "has not said what it runs since the restore")
	}
	if len(m.Unknown) > 0 {
		status.Notes = append(status.Notes, "runs "+cell.Count(len(m.Unknown), "unknown task"))
	}
	if m.Info.Condition != "" {
		status.Notes = append(status.Notes, "takes no new tasks: "+m.Info.Condition)
	}
	if problem := m.Certificate.GetProblem(); problem != "" {
		end := time.UnixMilli(m.Certificate.ExpiresMs).UTC().Format(time.DateOnly)
		status.Notes = append(status.Notes, "its certificate, which ends on "+end+", cannot be renewed: "+problem)
	}
	if m.QuarantinedUntilMs != 0 {
		status.Notes = append(status.Notes, "quarantined: "+m.LastFault)
	}
	if m.Info.SoleOwner != "" {
		status.Notes = append(status.Notes, "not root, so it serves only "+m.Info.SoleOwner)
	}
	status.Notes = append(status.Notes, m.Info.Unenforced...)
	if size := m.BacklogSize(); size > 0 {
		status.Notes = append(status.Notes, "runs or queues "+cell.Count(size, "opportunistic task"))
	}
	if m.Hold != nil {
		status.Notes = append(status.Notes, "holds room for "+m.Holder.Name)
	}
	return status
}
