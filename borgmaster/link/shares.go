package link

import (
	"github.com/cespare/xxhash/v2"

	"borgcell/cell/api"
	"borgcell/state"
)

// Poller returns the master whose share a machine is in, or zero if there is none.
// When a master comes or goes, only the machines of its own share move.
func Poller(assignment *api.Assignment, machine string) uint64 {
	poller, highest := assignment.Detours[machine], uint64(0)
	if poller != 0 {
		return poller
	}
	for _, replica := range assignment.Replicas {
		var digest xxhash.Digest
		digest.ResetWithSeed(replica)
		_, _ = digest.WriteString(machine) // It cannot fail.
		if score := digest.Sum64(); score >= highest {
			poller, highest = replica, score
		}
	}
	return poller
}

// Apply is the command that records differences. Reports only move forward, and so hold whoever
// brings them and however late. The rest counts only if it is current: from the machine's present poller.
func Apply(tx *state.Tx, d *api.Differences, current bool) error {
	m := tx.Machine(d.Machine)
	if m == nil || m.KeyId != d.KeyId {
		return nil
	}
	if current && (d.Stale || d.Reclaimed != nil) {
		tx.Reclaim(m, d.Reclaimed)
	}
	if current && d.Missed != "" {
		tx.Missed(m, d.Missed)
	}
	for _, report := range d.Reports {
		tx.Report(m, report.PlacementId, report.Progress)
	}
	if current && !d.Stale {
		if d.Certificate != nil {
			tx.NoteCertificate(m, d.Certificate)
		}
		if err := tx.Reached(m, d.Info); err != nil {
			return err
		}
	}
	if d.Survey != nil {
		tx.Surveyed(m, d.Survey.Placements)
		for _, report := range d.Reports { // Some are of what the survey has only now made known.
			tx.Report(m, report.PlacementId, report.Progress)
		}
	}
	return nil
}
