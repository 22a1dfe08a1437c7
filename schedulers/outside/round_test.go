package outside

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/schedulers/protocol"
	"borgcell/state"
)

// newCell has machines of one core, and batch jobs for the scheduler packer.
func newCell(t *testing.T, machines int, specs ...*cell.JobSpec) *state.Cell {
	t.Helper()
	c, file := state.New(), &api.JobFile{}
	for _, spec := range specs {
		spec.Kind, spec.Shell, spec.Scheduler = cell.JobSpec_BATCH, "true", "packer"
		file.Jobs = append(file.Jobs, spec.WithDefaults("ann"))
	}
	tx := c.Begin(time.Now())
	tx.Found("local", identity.Identity{Name: "ann", KeyID: "key"})
	for i := range machines {
		info := &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 1000, RamBytes: 8 * cell.GiB}}
		if err := tx.Register(fmt.Sprint("m", i), "key", "host:1", info); err != nil {
			t.Fatal(err)
		}
	}
	if err := tx.Run("ann", func(tx *state.Tx) error {
		_, err := tx.Submit(&api.SubmitRequest{File: file})
		return err
	}); err != nil {
		t.Fatal(err)
	}
	tx.Commit()
	return c
}

func firstFit(round *Round) {
	for job := range round.Jobs() {
		for index := range round.Pending(job) {
			if machines := round.Candidates(job, index, 1); len(machines) == 0 || !round.Place(job, index, machines[0]) {
				break
			}
		}
	}
}

func TestEveryClaimOfARoundIsGranted(t *testing.T) {
	job := func(name string, tasks, priority uint32, millis int64) *cell.JobSpec {
		return &cell.JobSpec{Name: name, Replicas: &tasks, Priority: &priority, Resources: &cell.Resources{CpuMillis: millis}}
	}
	gang := func(spec *cell.JobSpec) *cell.JobSpec {
		spec.Gang = true
		return spec
	}
	thin := job("thin", 9, 110, 100)
	thin.MaxPerMachine = 1
	for name, test := range map[string]struct {
		machines int
		jobs     []*cell.JobSpec
		want     map[string]int
	}{
		"the higher priority goes first":     {3, []*cell.JobSpec{job("low", 3, 100, 1000), job("high", 2, 110, 1000)}, map[string]int{"ann/high": 2, "ann/low": 1}},
		"a gang that does not fit is undone": {3, []*cell.JobSpec{gang(job("ring", 4, 110, 1000)), job("low", 3, 100, 1000)}, map[string]int{"ann/low": 3}},
		"one job's limit is not another's":   {2, []*cell.JobSpec{thin, job("wide", 3, 110, 100)}, map[string]int{"ann/thin": 2, "ann/wide": 3}},
		"a round ends when it is full":       {60, []*cell.JobSpec{job("many", 600, 100, 100)}, map[string]int{"ann/many": roundClaims}},
		"but not in the middle of a gang":    {60, []*cell.JobSpec{gang(job("ring", 600, 100, 100))}, map[string]int{"ann/ring": 600}},
		"with no machines there is no claim": {0, []*cell.JobSpec{job("any", 1, 100, 100)}, map[string]int{}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCell(t, test.machines, test.jobs...)
			before := c.Clone()
			claims := planRound(c, "packer", time.Now(), new(0), firstFit)
			if !c.Equal(before) {
				t.Error("planning has changed the copy")
			}
			got := map[string]int{}
			for _, claim := range claims {
				got[claim.Job]++
			}
			var verdicts protocol.Verdicts
			for tx := c.Begin(time.Now()); len(claims) > 0; {
				claims = verdicts.Grant(tx, "packer", claims)
			}
			if !maps.Equal(got, test.want) || len(verdicts.Refusals) > 0 {
				t.Errorf("claimed %v, want %v; the refusals are %v", got, test.want, verdicts.Refusals)
			}
		})
	}
}
