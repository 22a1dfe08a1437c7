package simulate

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/jobfile"
	"borgcell/constraints"
	"borgcell/state"
)

// Each cell has 24 machines of 4 cores, in four zones. The first has an ssd, and the last four are in a pool.
func TestCompactCell(t *testing.T) {
	for name, c := range map[string]struct {
		jobs              string
		machines, pending int
		keeps             string
	}{
		"sums":                {jobs: `svc("web", cpu = 1, replicas = 20)`, machines: 5},
		"max_per_machine":     {jobs: `svc("web", replicas = 7, max_per_machine = 1)`, machines: 7},
		"spread":              {jobs: `svc("web", replicas = 3, spread = ["zone"])`, machines: 3},
		"a rare constraint":   {jobs: `svc("web", cpu = 1, replicas = 6); svc("db", cpu = 2, constraints = ['attrs.disk == "ssd"'])`, machines: 2, keeps: "m0"},
		"a pool":              {jobs: `svc("web"); svc("render", cpu = 3, replicas = 2, pool = "farm")`, machines: 3},
		"every_machine":       {jobs: `svc("agent", cpu = 1, every_machine = True); svc("web", cpu = 1, replicas = 12)`, machines: 4},
		"a volume":            {jobs: `svc("db", volumes = {"d": volume("d")}, prefer = {'machine.name == "m7"': 1}); svc("web")`, machines: 1, keeps: "m7"},
		"neighbours":          {jobs: `svc("a", replicas = 2, max_per_machine = 1); svc("b", beside = ["a"]); svc("c", away_from = ["a"])`, machines: 3},
		"allocs":              {jobs: `alloc_set(name = "box", cpu = 3, ram = "1G", replicas = 2); svc("in", alloc = "box", cpu = 1, replicas = 4)`, machines: 2},
		"what had no machine": {jobs: `svc("web"); svc("huge", cpu = 5, replicas = 2)`, machines: 1, pending: 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := settledCell(t, c.jobs)
			for _, policy := range []string{DefaultPolicy, "best-fit"} {
				if policy != DefaultPolicy && name == "neighbours" { // A baseline does not wait for company.
					continue
				}
				got, err := CompactCell(w.Cell, w.Now, Policies[policy], 3)
				if err != nil || got.Machines != c.machines || got.Unplaced > 0 || got.PendingBefore != c.pending || len(got.Spare) != 24-c.machines || slices.Contains(got.Spare, c.keeps) {
					t.Errorf("%s: %#v, %v", policy, got, err)
				}
			}
		})
	}
}

func settledCell(t *testing.T, jobs string) *world {
	var machines []*cell.MachineInfo
	for i := range 24 {
		machines = append(machines, &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 4000, RamBytes: 16 * cell.GiB}, Attrs: map[string]string{"zone": fmt.Sprint(i % 4)}})
		if i >= 20 {
			machines[i].Pool = "farm"
		}
	}
	machines[0].Attrs["disk"] = "ssd"
	file, err := jobfile.Read("test.borg", strings.NewReader("def svc(name, **rest): service(name = name, command = 'true', **rest)\n"+jobs), jobfile.Options{CheckCEL: constraints.Check})
	if err != nil {
		t.Fatal(err)
	}
	for i, spec := range file.Spec.Jobs {
		file.Spec.Jobs[i] = spec.WithDefaults(admin)
	}
	w, err := newWorld(Policies[DefaultPolicy], 1, machines)
	if err == nil {
		err = w.do(func(tx *state.Tx) error {
			_, err := tx.Submit(&api.SubmitRequest{File: file.Spec})
			return err
		})
	}
	if err == nil {
		err = w.Settle(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return w
}
