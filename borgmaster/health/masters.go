package health

import (
	"fmt"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
)

// Master is what the leader knows of one.
type Master struct {
	Address string
	Voter   bool
	// Standing is nil unless it answers.
	Standing *api.Standing
	// Down is set once it has failed to answer. WalledOff is the address at which other masters cannot reach it, if there is one.
	Down      bool
	WalledOff string
}

const (
	getMasters = "borgcfg get masters"
	// A disk is short when less than both of these is free: a tenth, and this much.
	shortDisk = 4 * cell.GiB
	// A cell with this many machines is more than a trial, and wants masters to spare.
	seriousCell = 3
	// An automatic backup is stale when it is this late, and one by hand when it is this old.
	lateBackup, oldBackup = time.Hour, cell.Day
)

func (e *examination) masters() {
	down, walled, disk := e.gather("master_down", "master"), e.gather("master_walled_off", "master"), e.gather("master_disk", "master")
	certificates := e.gather("master_certificate", "master")
	var voters, running int
	for _, m := range e.Masters {
		if m.Voter {
			if voters++; !m.Down {
				running++
			}
		}
	}
	margin := running - (voters/2 + 1)
	for _, m := range e.Masters {
		if m.Down && m.Voter {
			down.add(severe(margin <= 0, critical, warning), m.Address, 0, func() (string, string) {
				if margin <= 0 {
					return fmt.Sprintf("The cell stops if it loses one more master: %d of %d are running, and %s does not answer", running, voters, m.Address), getMasters
				}
				return fmt.Sprintf("The cell can lose %s more: %d of %d are running, and %s does not answer", cell.Count(margin, "master"), running, voters, m.Address), getMasters
			})
		}
		if m.WalledOff != "" {
			walled.add(warning, m.Address, 0, func() (string, string) {
				return fmt.Sprintf("Other masters cannot reach %s, so the master %s may be of no use in an election: open that port", m.WalledOff, m.Address), getMasters
			})
		}
		if standing := m.Standing; standing.GetLowOnDisk() {
			disk.add(critical, m.Address, -standing.FreeBytes, func() (string, string) {
				return fmt.Sprintf("The master %s takes no new jobs or packages, since its disk is nearly full", m.Address), getMasters
			})
		} else if standing.GetFreeBytes() < min(standing.GetDiskBytes()/10, shortDisk) {
			disk.add(warning, m.Address, -standing.FreeBytes, func() (string, string) {
				return fmt.Sprintf("The master %s has only %s of its disk left", m.Address, cell.FormatSize(standing.FreeBytes&^(cell.MiB-1))), getMasters
			})
		}
		e.certificate(certificates, m.Address, &cell.CertificateStanding{ExpiresMs: m.Standing.GetCertificateExpiresMs()}, getMasters)
	}
	if voters == 2 && running == 2 || voters == 1 && e.Cell.MachineCount() >= seriousCell {
		e.gather("no_spare_master", "cell").add(notice, e.Cell.Meta().Name, 0, func() (string, string) {
			return fmt.Sprintf("With %s the cell stops scheduling if it loses one: three can spare one", cell.Count(voters, "master")), e.ifAdmin("borgcfg token create master", getMasters)
		})
	}
	e.backups()
}

func (e *examination) ifAdmin(command, otherwise string) string {
	if e.Cell.RequireAdmin(e.User) == nil {
		return command
	}
	return otherwise
}

func (e *examination) backups() {
	command := e.ifAdmin(fmt.Sprintf("borgcfg backup %s-%s.backup", e.Cell.Meta().Name, e.Now.UTC().Format("20060102T150405Z")), "borgcfg get events --kind backup")
	stale := e.gather("stale_backups", "master")
	for _, m := range e.Masters {
		if backups := m.Standing.GetBackups(); backups.GetEveryMs() > 0 && (backups.Failing || e.since(backups.DueMs) > lateBackup) {
			stale.add(warning, m.Address, -backups.LatestMs, func() (string, string) {
				latest := "it has none"
				if backups.LatestMs != 0 {
					latest = "its latest is " + e.span(backups.LatestMs) + " old"
				}
				return fmt.Sprintf("The master %s is not writing its backups, and %s: see its log", m.Address, latest), command
			})
		}
	}
	mayWrite := func(m Master) bool { return m.Standing.GetBackups() == nil || m.Standing.Backups.EveryMs > 0 }
	if !slices.ContainsFunc(e.Masters, mayWrite) && e.Now.Sub(e.LastManualBackup) > oldBackup {
		e.gather("no_backups", "cell").add(warning, e.Cell.Meta().Name, 0, func() (string, string) {
			if e.LastManualBackup.IsZero() {
				return "Automatic backups are off, and nobody has taken one", command
			}
			return "Automatic backups are off, and the last by hand is " + e.span(e.LastManualBackup.UnixMilli()) + " old", command
		})
	}
}
