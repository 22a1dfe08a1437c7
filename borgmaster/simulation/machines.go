package simulation

import (
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/state"
)

// The simulated machines start, stop and resize at once. A task that they start is healthy and
// never ends, one that is sick stays so, and an opportunistic one stays in its queue.

// ReportStopped ends a placement, and any inside it, as a borglet does that was told to stop them.
func ReportStopped(tx *state.Tx, machine string, placementID uint64) {
	m := tx.Machine(machine)
	for _, p := range append(m.TasksInside(placementID), m.Placements[placementID]) {
		if p != nil {
			reportEnd(tx, p, cell.Exit_STOPPED)
		}
	}
}

func reportEnd(tx *state.Tx, p *cell.Placement, cause cell.Exit_Cause) {
	tx.Report(tx.Machine(p.Machine), p.Id, &cell.Progress{
		Phase: cell.Progress_ENDED, Restarts: p.Progress.GetRestarts(), StartedMs: p.Progress.GetStartedMs(), Exit: &cell.Exit{Cause: cause},
	})
}

func awaitsStart(p *cell.Placement) bool {
	return p.Progress.GetPhase() == cell.Progress_STARTING && !p.Gated && !p.Opportunistic()
}

func awaitsMachine(p *cell.Placement) bool {
	return p.Stopping() || awaitsStart(p) || p.ResizedFrom != nil || p.Queued() && p.Recalled()
}

// beginObeying finds what the machines were told before the simulation began.
func (w *World) beginObeying() {
	w.obeying = true
	for job := range w.Cell.Jobs() {
		if job.Placed.Starting+job.Placed.Stopping == 0 && job.Rollout == nil {
			continue
		}
		for p := range job.Placements() {
			if awaitsMachine(p) {
				w.orders = append(w.orders, p)
			}
		}
	}
	sortByID(w.orders)
	w.Must(func(tx *state.Tx) {
		for m := range tx.Machines() {
			if m.Reclaimed() == (cell.Amount{}) { // Or nothing could be evicted from one that has yet to say.
				tx.Reclaim(m, &cell.Resources{})
			}
		}
	})
	var silent []*state.Machine
	for m := range w.Cell.Machines() {
		if m.Unreachable {
			silent = append(silent, m)
		}
	}
	w.Lose(silent)
}

func (w *World) takeOrders(changes *state.Changes) {
	for _, record := range changes.Records {
		p := record.GetPlacement()
		if p != nil && !record.Deleted && awaitsMachine(p) {
			w.orders = append(w.orders, p)
		}
		w.stirred = w.stirred || p != nil && !p.Opportunistic() || record.GetJob() != nil
	}
}

// obey carries out some of the orders, the oldest first.
func (w *World) obey(tx *state.Tx) {
	orders := w.orders[:min(len(w.orders), commitSize)]
	w.orders = w.orders[len(orders):]
	for _, order := range orders {
		m := tx.Machine(order.Machine)
		if m == nil || m.Unreachable {
			continue
		}
		switch p := m.Placements[order.Id]; {
		case p == nil:
		case p.Stopping():
			ReportStopped(tx, m.Name, p.Id)
		case p.Queued() && p.Recalled():
			reportEnd(tx, p, cell.Exit_RETURNED)
		case awaitsStart(p):
			makeVolumes(tx, m, p)
			tx.Report(m, p.Id, &cell.Progress{Phase: cell.Progress_RUNNING, Restarts: p.Progress.GetRestarts(), StartedMs: w.Now.UnixMilli()})
		case p.ResizedFrom != nil:
			progress := proto.CloneOf(p.Progress)
			progress.ResizedTo = p.Version
			tx.Report(m, p.Id, progress)
		}
	}
	tx.OpenGates()
}

func makeVolumes(tx *state.Tx, m *state.Machine, p *cell.Placement) {
	if len(p.NewVolumes) == 0 {
		return
	}
	info := proto.CloneOf(m.Info)
	for _, name := range p.NewVolumes {
		info.Volumes = append(info.Volumes, tx.VersionOf(p).Spec.VolumeOf(&cell.Mount{Volume: name}, p.Index))
	}
	_ = tx.Reached(m, info) // The cell has accepted the rest of it before.
}

// Lose has machines stop answering, as if so long ago that every lost_after has passed.
func (w *World) Lose(machines []*state.Machine) {
	w.Must(func(tx *state.Tx) {
		for _, m := range machines {
			tx.Apply(&state.Record{Kind: &state.Record_Silence{Silence: &state.Silence{Machine: m.Name}}})
			tx.Missed(m, "it is lost")
		}
	})
}
