package scenarios

import (
	"flag"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

// The same cases run every time, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

var (
	anyMachineName = rapid.SampledFrom([]string{"m0", "m1", "m2", "m3"})
	anyJobName     = rapid.SampledFrom([]string{"a", "b", "c", "d", "e"})
	anyExit        = rapid.SampledFrom([]*cell.Exit{
		{Code: new(int32(0))}, {Code: new(int32(0))}, {Code: new(int32(127))}, {Cause: cell.Exit_UNKNOWN},
		{Cause: cell.Exit_LOST}, {Cause: cell.Exit_EVICTED}, {Cause: cell.Exit_REFUSED}, {Cause: cell.Exit_MACHINE_FAULT},
	})
)

var anyOwner = rapid.SampledFrom([]string{admin, "ann", "bob"})

func anyFullName(t *rapid.T) string {
	return anyOwner.Draw(t, "owner") + "/" + anyJobName.Draw(t, "job")
}

func anySpec(t *rapid.T) *cell.JobSpec {
	spec := &cell.JobSpec{
		Kind:  rapid.SampledFrom([]cell.JobSpec_Kind{cell.JobSpec_SERVICE, cell.JobSpec_BATCH, cell.JobSpec_BATCH}).Draw(t, "kind"),
		Owner: anyOwner.Draw(t, "owner"), Name: anyJobName.Draw(t, "name"), Shell: "true",
		Replicas: new(rapid.Uint32Range(1, 8).Draw(t, "replicas")),
		Priority: new(rapid.SampledFrom([]uint32{100, 100, 0, 110, 120, 130, 360}).Draw(t, "priority")),
		Resources: &cell.Resources{
			CpuMillis: 500 * rapid.Int64Range(1, 4).Draw(t, "cpu"), RamBytes: cell.GiB * rapid.Int64Range(1, 3).Draw(t, "ram"),
			GpuMillis: rapid.SampledFrom([]int64{0, 0, 0, 300, 1000, 2000}).Draw(t, "gpu"),
		},
		Ports: rapid.SampledFrom([][]*cell.Port{nil, nil, {{Name: "a"}}, {{Name: "a"}, {Name: "b", Number: 20001}}, {{Name: "a", Number: 8080}}}).Draw(t, "ports"),
	}
	spec.AtMostOnce = rapid.IntRange(0, 4).Draw(t, "at_most_once") == 4
	if spec.Kind == cell.JobSpec_BATCH {
		spec.Retries = rapid.Uint32Range(0, 1).Draw(t, "retries")
		spec.TimeLimit = rapid.SampledFrom([]*durationpb.Duration{nil, {Seconds: 5}, {Seconds: 600}}).Draw(t, "time_limit")
	}
	if spec.Kind == cell.JobSpec_SERVICE && spec.Name != "e" {
		anyUpdate(t, spec)
	}
	switch {
	case spec.Name == "e":
		spec.Kind, spec.Shell, spec.Ports, spec.Retries, spec.TimeLimit = cell.JobSpec_ALLOC_SET, "", nil, 0, nil
		spec.Resources.CpuMillis, spec.Resources.RamBytes = spec.Resources.CpuMillis+1000, 3*cell.GiB
	case rapid.IntRange(0, 3).Draw(t, "inside") == 0:
		spec.Alloc, spec.Resources.RamBytes = "e", cell.GiB
		return spec
	case spec.Kind == cell.JobSpec_BATCH:
		spec.Gang = rapid.IntRange(0, 2).Draw(t, "gang") == 0
	}
	spec.Constraints = rapid.SampledFrom([][]string{nil, nil, nil, {`attrs.zone == "a"`}, {`machine.cpu > 3`}}).Draw(t, "constraints")
	spec.Prefer = rapid.SampledFrom([]map[string]int32{nil, {`attrs.zone == "b"`: 5}}).Draw(t, "prefer")
	spec.Spread = rapid.SampledFrom([][]string{nil, {"zone"}}).Draw(t, "spread")
	spec.MaxPerMachine = rapid.SampledFrom([]uint32{0, 0, 1, 2}).Draw(t, "max_per_machine")
	anyStanding(t, spec)
	anyVolumes(t, spec)
	return spec
}

func anyInfo(t *rapid.T) *cell.MachineInfo {
	return &cell.MachineInfo{
		Capacity:     &cell.Resources{CpuMillis: 1000 * rapid.Int64Range(2, 6).Draw(t, "cpu"), RamBytes: cell.GiB * rapid.Int64Range(4, 12).Draw(t, "ram"), GpuMillis: 1000 * rapid.Int64Range(0, 3).Draw(t, "gpu")},
		Attrs:        rapid.SampledFrom([]map[string]string{nil, {"zone": "a"}, {"zone": "b"}}).Draw(t, "attrs"),
		AllowedPaths: rapid.SampledFrom([][]string{{"/srv"}, {"/srv"}, nil}).Draw(t, "allowed"),
		PortLow:      20000, PortHigh: rapid.Uint32Range(20001, 20004).Draw(t, "ports"),
	}
}

// Commands may be refused here: world.do checks that a refusal leaves no trace.
func racingActions(w *world) map[string]func(*rapid.T) {
	onPlacement := func(act func(*rapid.T, *cell.Placement)) func(*rapid.T) {
		return func(t *rapid.T) {
			all := slices.DeleteFunc(w.placements(), func(p *cell.Placement) bool { return w.cell.Machine(p.Machine).Unreachable })
			if len(all) > 0 {
				act(t, all[rapid.IntRange(0, len(all)-1).Draw(t, "placement")])
			}
		}
	}
	anyWorker := func(t *rapid.T) *worker { return w.workers[rapid.IntRange(0, len(w.workers)-1).Draw(t, "worker")] }
	return map[string]func(*rapid.T){
		"machine": func(t *rapid.T) {
			_ = w.do("", func(tx *state.Tx) error {
				return tx.Register(anyMachineName.Draw(t, "name"), "key", "host:1", anyInfo(t))
			})
		},
		"lose": func(t *rapid.T) {
			_ = w.do(admin, func(tx *state.Tx) error {
				m, err := tx.FindMachine(anyMachineName.Draw(t, "name"))
				if err == nil {
					if tx.Missed(m, "silence"); rapid.Bool().Draw(t, "forget") {
						_, err = tx.Forget(m.Name)
					}
				}
				return err
			})
		},
		"up": func(t *rapid.T) {
			consent := rapid.IntRange(0, 5).Draw(t, "consent")
			_, _ = w.submit(admin, &api.SubmitRequest{
				File:   &api.JobFile{Jobs: rapid.SliceOfNDistinct(rapid.Custom(anySpec), 1, 3, (*cell.JobSpec).JobName).Draw(t, "jobs")},
				Source: "file", DryRun: consent == 0, AllowDisruption: consent > 1, Replace: consent > 1, Prune: consent == 5,
			})
		},
		"down": func(t *rapid.T) {
			_ = w.do(admin, func(tx *state.Tx) error { return tx.Stop(anyFullName(t)) })
		},
		"forget job": func(t *rapid.T) {
			_ = w.do(admin, func(tx *state.Tx) error { return tx.ForgetJob(anyFullName(t)) })
		},
		"scale": func(t *rapid.T) {
			_ = w.do(admin, func(tx *state.Tx) error {
				_, err := tx.Scale(anyFullName(t), rapid.Uint32Range(0, 10).Draw(t, "to"))
				return err
			})
		},
		"plan":  func(t *rapid.T) { w.plan(anyWorker(t)) },
		"offer": func(t *rapid.T) { w.offer(anyWorker(t)) },
		"race": func(*rapid.T) {
			for _, worker := range w.workers {
				w.plan(worker)
			}
			for _, worker := range w.workers {
				w.offer(worker)
			}
		},
		"obey":   func(*rapid.T) { w.obey() },
		"exit":   onPlacement(func(t *rapid.T, p *cell.Placement) { w.end(p, anyExit.Draw(t, "exit")) }),
		"health": onPlacement(w.anyHealth),
		"crash": onPlacement(func(_ *rapid.T, p *cell.Placement) {
			if w.cell.VersionOf(p).Spec.Kind == cell.JobSpec_SERVICE {
				w.crash(p, &cell.Exit{Code: new(int32(127))})
			}
		}),
		"quota": func(t *rapid.T) {
			_ = w.do(admin, func(tx *state.Tx) error {
				_, err := tx.SetQuota(&api.SetQuotaRequest{
					Owner: anyOwner.Draw(t, "owner"), Band: rapid.SampledFrom([]string{"batch", "production", "monitoring"}).Draw(t, "band"),
					Limits: &cell.Limits{CpuMillis: new(1000 * rapid.Int64Range(4, 30).Draw(t, "cpu"))},
				})
				return err
			})
		},
		"reclaim": func(t *rapid.T) {
			w.must(func(tx *state.Tx) {
				if m := tx.Machine(anyMachineName.Draw(t, "name")); m != nil {
					tx.Reclaim(m, rapid.SampledFrom([]*cell.Resources{nil, {}, {CpuMillis: 1000}, {CpuMillis: 3000, RamBytes: 4 * cell.GiB}}).Draw(t, "amount"))
				}
			})
		},
		"minimum": func(t *rapid.T) {
			_ = w.do(admin, func(tx *state.Tx) error {
				return tx.SetTeam(&api.SetTeamRequest{Name: anyOwner.Draw(t, "owner"), Minimum: &cell.Limits{CpuMillis: new(1000 * rapid.Int64Range(0, 5).Draw(t, "cpu"))}})
			})
		},
		"time": func(t *rapid.T) {
			w.advance(rapid.SampledFrom([]time.Duration{time.Second, time.Minute, 31 * cell.Day}).Draw(t, "by"))
		},
	}
}

// Six schedulers plan on copies of any age while the cell changes under them.
// world.offer and Cell.Verify check room, ports, GPUs, allocs, gangs and double placement after every command.
func TestRacingSchedulersKeepTheCellSound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, schedulers.Service, schedulers.Service, schedulers.Service, schedulers.Batch, schedulers.Batch, schedulers.Batch)
		actions := racingActions(w)
		for _, name := range []string{"machine", "machine", "machine", "up", "race"} {
			actions[name](t)
		}
		maps.Copy(actions, rolloutActions(w))
		maps.Copy(actions, maintenanceActions(w))
		maps.Copy(actions, storageActions(w))
		checkQuota := quotaCheck(w)
		actions[""] = func(t *rapid.T) {
			checkQuota(t)
			checkViewsAddUp(w)
		}
		for range 4 {
			t.Repeat(actions)
		}
		if !w.reload().Equal(w.cell) {
			t.Fatal("the reloaded cell differs from the live one")
		}
		checkEvictionsComeToAnEnd(w)
		checkNothingSleepsThatFits(w)
		checkDrainsEnd(w)
		checkEveryMachineIsServed(w)
		checkNoFinishedTaskRanAgain(w)
		checkNoPinnedTaskWasGivenUp(w)
		checkQuotaIsAllGivenBack(w)
	})
}
