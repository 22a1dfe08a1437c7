package scenarios

import (
	"testing"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

func TestARosterOutlastsAnEarlyFinishAndGoesOnlyToItsGang(t *testing.T) {
	w := newWorld(t, schedulers.Batch)
	w.must(func(tx *state.Tx) {
		_ = tx.Register("a", "key", "[fd00::1]:7710", &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 4000, RamBytes: 8 * cell.GiB}})
	})
	up := func(gang bool) {
		spec := &cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: "ranks", Shell: "x", Replicas: new(uint32(2)), Gang: gang}
		if _, err := w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}, Replace: true, AllowDisruption: true}); err != nil {
			t.Fatal(err)
		}
		w.schedule()
	}
	up(true)
	w.end(w.placements()[0], &cell.Exit{Code: new(int32(0))})
	if members := w.reload().RosterOf(w.placements()[0]).GetMembers(); len(members) != 2 || members[0].Host != "fd00::1" {
		t.Errorf("the task that has yet to start is told of %v", members)
	}
	up(false)
	if p := w.placements()[0]; p.Version != 2 || w.cell.RosterOf(p) != nil {
		t.Errorf("%v is told of %v", p, w.cell.RosterOf(p))
	}
}
