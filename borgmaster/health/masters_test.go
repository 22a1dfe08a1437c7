package health

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// The findings about jobs and machines are in the story borgmaster/scenarios/stories/status.
func TestMastersAreJudgedByMarginDiskBackupsAndCertificates(t *testing.T) {
	now, c := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), state.New()
	tx := c.Begin(now)
	tx.Found("local", identity.Identity{Name: "admin", KeyID: "key"})
	tx.Commit()
	in := func(d time.Duration) int64 { return now.Add(d).UnixMilli() }
	with := func(standing *api.Standing) []Master { return []Master{{Voter: true, Standing: standing}} }
	up, down, off := Master{Voter: true}, Master{Voter: true, Down: true}, &api.Standing{Backups: &api.BackupStanding{}}
	for _, each := range []struct {
		masters  []Master
		backedUp time.Time
		want     string
	}{
		{masters: []Master{up, up, up, {Down: true}}},
		{masters: []Master{up, up, down}, want: "critical master_down: The cell stops if it loses one more master: 2 of 3 are running, and m2 does not answer."},
		{masters: []Master{up, up, up, up, down}, want: "warning master_down: The cell can lose 1 master more: 4 of 5"},
		{masters: []Master{up, up}, want: "notice no_spare_master"},
		{masters: []Master{up, up, {Voter: true, WalledOff: "m2:7702"}}, want: "warning master_walled_off: Other masters cannot reach m2:7702"},
		{masters: with(&api.Standing{LowOnDisk: true}), want: "critical master_disk"},
		{masters: with(&api.Standing{FreeBytes: cell.GiB, DiskBytes: 20 * cell.GiB}), want: "warning master_disk: The master m0 has only 1GiB"},
		{masters: with(&api.Standing{FreeBytes: 50 * cell.GiB, DiskBytes: 1000 * cell.GiB, CertificateExpiresMs: in(244 * cell.Day)})},
		{masters: with(&api.Standing{CertificateExpiresMs: in(100 * cell.Day)}), want: "warning master_certificate: The certificate of the master m0 ends in 100d"},
		{masters: with(&api.Standing{CertificateExpiresMs: in(cell.Day)}), want: "critical master_certificate"},
		{masters: with(&api.Standing{Backups: &api.BackupStanding{EveryMs: 1, DueMs: in(0), LatestMs: in(-9 * cell.Day)}})}, // Nothing has changed since.
		{masters: with(&api.Standing{Backups: &api.BackupStanding{EveryMs: 1, DueMs: in(0), LatestMs: in(-3 * time.Hour), Failing: true}}), want: "its latest is 3h old"},
		{masters: with(&api.Standing{Backups: &api.BackupStanding{EveryMs: 1, DueMs: in(-2 * time.Hour)}}), want: "warning stale_backups"},
		{masters: with(off), want: "warning no_backups: Automatic backups are off, and nobody has taken one."},
		{masters: with(off), backedUp: now.Add(-2 * cell.Day), want: "the last by hand is 2d old"},
		{masters: with(off), backedUp: now.Add(-time.Hour)},
	} {
		for i := range each.masters {
			each.masters[i].Address = fmt.Sprint("m", i)
		}
		_, findings := Examine(Situation{Cell: c, Now: now, User: "admin", Masters: each.masters, LastManualBackup: each.backedUp})
		var got strings.Builder
		for _, finding := range findings {
			fmt.Fprintf(&got, "%s %s: %s\n", finding.Severity, finding.Kind, finding.Summary)
		}
		if len(findings) != min(len(each.want), 1) || !strings.Contains(got.String(), each.want) {
			t.Errorf("%v gave %q, want %q", each.masters, got.String(), each.want)
		}
	}
}
