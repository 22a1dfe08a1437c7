package schedulers

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"borgcell/cell"
	"borgcell/state"
)

func size(cpu, gib, gpuMillis int64) *cell.Resources {
	return &cell.Resources{CpuMillis: 1000 * cpu, RamBytes: gib * cell.GiB, GpuMillis: gpuMillis}
}

// forSeeds keeps a lucky draw from passing a test.
func forSeeds(t *testing.T, policy Policy, test func(*bed)) {
	for seed := range uint64(8) {
		test(newBed(t, policy, seed))
	}
}

// run submits a job and schedules.
func (b *bed) run(name string, tasks uint32, resources *cell.Resources, constraints ...string) *state.Job {
	job := b.submit(&cell.JobSpec{Name: name, Replicas: &tasks, Resources: resources, Constraints: constraints})
	b.schedule()
	return job
}

func (b *bed) wantOn(job *state.Job, machine string) {
	b.Helper()
	if got := job.Placement(0).GetMachine(); got != machine {
		b.Fatalf("%s is on %q, not on %s", job.Name, got, machine)
	}
}

func on(machine string) string { return fmt.Sprintf("machine.name == %q", machine) }

func TestATaskTakesWhatAMachineHasTooMuchOf(t *testing.T) {
	forSeeds(t, Batch, func(b *bed) {
		b.addMachine("usual", &cell.MachineInfo{Capacity: size(64, 256, 0)})
		b.addMachine("cpu", &cell.MachineInfo{Capacity: size(16, 16, 0)})
		b.addMachine("ram", &cell.MachineInfo{Capacity: size(4, 64, 0)})
		b.run("typical", 64, size(1, 4, 0), on("usual"))
		b.wantOn(b.run("compute", 1, size(4, 1, 0)), "cpu")
		b.wantOn(b.run("cache", 1, size(1, 15, 0)), "ram")
	})
}

func TestAnImpossibleJobTeachesNothing(t *testing.T) {
	forSeeds(t, Batch, func(b *bed) {
		b.addMachine("usual", &cell.MachineInfo{Capacity: size(64, 256, 0)})
		b.addMachine("cpu", &cell.MachineInfo{Capacity: size(16, 16, 0)})
		b.addMachine("ram", &cell.MachineInfo{Capacity: size(4, 64, 0)})
		b.run("typical", 64, size(1, 4, 0), on("usual"))
		b.run("typo", 100_000, size(1000, 1, 0))
		b.wantOn(b.run("compute", 1, size(4, 1, 0)), "cpu")
	})
}

func TestSmallJobsLeaveMachinesWhole(t *testing.T) {
	forSeeds(t, Batch, func(b *bed) {
		for i := range 200 {
			b.addMachine(fmt.Sprint("m", i), &cell.MachineInfo{Capacity: size(8, 32, 0)})
		}
		for i := range 40 {
			b.run(fmt.Sprint("small", i), 1, size(1, 4, 0))
		}
		if large := b.run("large", 195, size(8, 32, 0)); large.Pending() > 0 {
			t.Fatalf("40 tasks of an eighth of a machine are spread over %d", 5+large.Pending())
		}
	})
}

func TestCPUBesideAFreeGPUIsKeptForIt(t *testing.T) {
	forSeeds(t, Batch, func(b *bed) {
		b.addMachine("gpu", &cell.MachineInfo{Capacity: size(8, 32, 1000)})
		b.addMachine("plain", &cell.MachineInfo{Capacity: size(64, 256, 0)})
		b.wantOn(b.run("compile", 1, size(8, 32, 0)), "plain")
	})
}

func TestAGPUModelThatOthersNeedIsLeftToThem(t *testing.T) {
	forSeeds(t, Batch, func(b *bed) {
		b.addMachine("rare", &cell.MachineInfo{Capacity: size(64, 256, 2000), GpuModel: "rare"})
		b.addMachine("common", &cell.MachineInfo{Capacity: size(64, 256, 8000), GpuModel: "common"})
		b.run("picky", 1, size(1, 1, 1000), `machine.gpu_model == "rare"`)
		b.wantOn(b.run("easy", 1, size(1, 1, 1000)), "common")
	})
}

func TestAShareGoesOnTheDeviceThatStaysUsable(t *testing.T) {
	forSeeds(t, Batch, func(b *bed) {
		b.addMachine("m", &cell.MachineInfo{Capacity: size(64, 256, 2000)})
		b.addMachine("full", &cell.MachineInfo{Capacity: size(64, 256, 8000)})
		b.run("halves", 16, size(1, 1, 500), on("full"))
		b.run("half", 1, size(1, 1, 500))
		// On the fuller device it would leave 0.3, which nothing here can use.
		second := b.run("other", 1, size(1, 1, 200), on("m"))
		if first := b.cell.JobNamed("admin/half"); slices.Equal(first.Placement(0).Gpus, second.Placement(0).Gpus) {
			t.Fatalf("both are on device %v", first.Placement(0).Gpus)
		}
		if more := b.run("more", 2, size(1, 1, 500)); more.Pending() > 0 {
			t.Fatal("two more halves do not fit")
		}
	})
}

func TestTheCommitterReplacesADeviceThatWillNotDo(t *testing.T) {
	b := newBed(t, Batch, 1)
	b.addMachine("m", &cell.MachineInfo{Capacity: size(8, 8, 3000)})
	job := b.submit(&cell.JobSpec{Name: "j", Replicas: new(uint32(3)), Resources: size(1, 1, 600)})
	b.do(func(tx *state.Tx) error {
		for index, device := range []uint32{2, 2, 99} {
			tx.Place(state.Claim{JobID: job.Id, Version: job.Version, Index: uint32(index), Machine: "m", GPUs: []uint32{device}})
		}
		return tx.Verify()
	})
	if got := slices.Concat(job.Placement(0).GetGpus(), job.Placement(1).GetGpus(), job.Placement(2).GetGpus()); !slices.Equal(got, []uint32{2, 0, 1}) {
		t.Errorf("the tasks are on the devices %v", got)
	}
}

func TestAMachineThatLatelyRanThePackageIsFound(t *testing.T) {
	forSeeds(t, Batch, func(b *bed) {
		for i := range 300 {
			b.addMachine(fmt.Sprint("m", i), &cell.MachineInfo{Capacity: size(8, 32, 0)})
		}
		withPackage := func(name string, constraints ...string) *state.Job {
			job := b.submit(&cell.JobSpec{Name: name, Constraints: constraints, Packages: []*cell.Package{{Name: "p", Digest: strings.Repeat("a", 64)}}})
			b.schedule()
			return job
		}
		b.finish(withPackage("first", on("m7")))
		b.run("other", 1, size(4, 16, 0), on("m8")) // A tighter fit.
		b.wantOn(withPackage("second"), "m7")
	})
}

func TestOnlyAMachinesLatestPackagesAreRemembered(t *testing.T) {
	b := newBed(t, Batch, 1)
	b.addMachine("m", &cell.MachineInfo{Capacity: size(8, 32, 0)})
	for i := range 2 * rememberedPackages {
		job := b.submit(&cell.JobSpec{Name: fmt.Sprint("j", i), Packages: []*cell.Package{{Digest: "base"}, {Digest: fmt.Sprint(i)}}})
		b.schedule()
		b.finish(job)
	}
	if holders := b.scheduler.packages.holders; len(holders) != rememberedPackages || holders["base"] == nil || holders["0"] != nil {
		t.Errorf("it remembers %v", holders)
	}
	b.do(func(tx *state.Tx) error {
		_, err := tx.Forget("m")
		return err
	})
	if index := b.scheduler.packages; len(index.holders)+len(index.digests) > 0 {
		t.Errorf("a forgotten machine leaves %v", index)
	}
}

func TestAServiceIsSpreadEvenlyHoweverSmallADomainIs(t *testing.T) {
	forSeeds(t, Service, func(b *bed) {
		for i := range 500 {
			zone := []string{"small", "large", "huge"}[min(i/10, 1)+min(i/100, 1)]
			b.addMachine(fmt.Sprint("m", i), &cell.MachineInfo{Capacity: size(8, 32, 0), Attrs: map[string]string{"zone": zone}})
		}
		b.addMachine("nowhere", &cell.MachineInfo{Capacity: size(1, 1, 0)})
		job := b.submit(&cell.JobSpec{Name: "web", Replicas: new(uint32(60)), Resources: size(1, 1, 0), Spread: []string{"zone"}})
		b.schedule()
		zones := map[string]uint32{}
		for m, tasks := range job.Machines() {
			zone := m.Info.Attrs["zone"]
			if zones[zone] += tasks; tasks > 2 || tasks > 1 && zone != "small" {
				t.Fatalf("%s, in the zone %s, has %d tasks", m.Name, zone, tasks)
			}
		}
		if zones["small"] != 20 || zones["large"] != 20 || zones["huge"] != 20 {
			t.Fatalf("the zones have %v", zones)
		}
	})
}

func TestJobsThatFitNowhereLeaveNoWorkAndHideNoOther(t *testing.T) {
	b := newBed(t, Batch, 1)
	b.addMachine("m", &cell.MachineInfo{Capacity: size(4, 4, 0)})
	b.run("small", 1, size(1, 1, 0))
	for i := range int64(5 * holdSearches) {
		b.submit(&cell.JobSpec{Name: fmt.Sprint("huge", i), Resources: size(5+i, 1, 0)})
	}
	if whole := b.run("whole", 1, size(4, 4, 0)); whole.HeldTasks() != 1 || len(b.scheduler.queues.hopeful) != 1 {
		t.Errorf("room is held for %d tasks, and %d classes may yet be searched for", whole.HeldTasks(), len(b.scheduler.queues.hopeful))
	}
}
