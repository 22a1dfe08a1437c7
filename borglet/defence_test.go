//go:build linux

package borglet

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"borgcell/borglet/reclaim"
	"borgcell/cell"
)

type sampled struct{ cpu, ram, peakRAM, reservedRAM int64 }

// usageOf is all zeros for a task that the machine does not list.
func (r *rig) usageOf(o order) sampled {
	r.t.Helper()
	u := r.Usage()
	if i := slices.Index(u.PlacementIds, o.Id); i >= 0 {
		return sampled{u.CpuMillis[i], u.RamBytes[i], u.PeakRamBytes[i], u.ReservedRamBytes[i]}
	}
	return sampled{}
}

func (r *rig) awaitReclaimed(mebibytes int64) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(mebibytes, "MiB is reclaimed"), func() bool { return r.Usage().Reclaimed.GetRamBytes() >= mebibytes*cell.MiB })
}

// grower is a service that asks for 608MiB and takes nearly all of it when the test opens "go".
func (r *rig) grower() order {
	o := r.hog(608, "say up", "await go", "take 512", "say grown", "await done").prod()
	o.spec.Kind = cell.JobSpec_SERVICE
	return o
}

func (r *rig) awaitGrown(service order) {
	r.t.Helper()
	eventually(r.t, "the service has grown", func() bool {
		r.wantRunning(service)
		return strings.Contains(r.stdout(service), "grown")
	})
}

func TestIsolationKeepsAServiceAliveThatGrowsAsFastAsItCan(t *testing.T) {
	for name, c := range map[string]struct {
		rounds           int
		enclosed, absent bool
	}{
		"on a machine smaller than its host": {rounds: 20},
		"on a whole host":                    {rounds: 3, enclosed: true},
		"while the borglet is down":          {rounds: 3, absent: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := confined(t)
			if r.config.RAM = 640 * cell.MiB; c.enclosed {
				r.config.RAM = 0
				r.startProcess(r.enclose(800*cell.MiB, 0) + plainly)
			} else {
				r.start()
			}
			for range c.rounds {
				service, batch := r.grower(), r.hog(384, "take 288", "say up", "await never")
				batch.spec.Retries = 3
				r.launch(service)
				r.awaitReclaimed(352)
				pid := r.launch(batch)
				if c.absent {
					r.down()
				}
				r.open(service, "go")
				if awaitGone(t, pid); c.absent {
					r.start()
				}
				r.awaitGrown(service)
				wantExit(t, r.end(batch), cell.Exit_EVICTED, 137, "evicted for production: ")
				if restarts := r.Latest(batch.Id).Restarts; restarts != 0 {
					t.Errorf("the batch task was restarted %d times", restarts)
				}
				r.place(service.stopping())
				wantExit(t, r.end(service), cell.Exit_STOPPED, 143)
			}
			r.run(r.hog(384, "take 288"))
		})
	}
}

func TestIsolationEvictsTheLowestPriorityAndThenTheYoungest(t *testing.T) {
	r := confined(t)
	r.config.RAM = 1024 * cell.MiB
	r.start()
	// The service creeps up, so that it is the borglet that chooses and not the kernel.
	steps := []string{"say up"}
	for i := range 100 {
		steps = append(steps, fmt.Sprint("await ", i), "take 8", fmt.Sprint("say step", i))
	}
	service := r.hog(1024, append(steps, "await never")...).prod()
	r.launch(service)
	r.awaitReclaimed(3 * 240)
	holder := func(priority uint32) order { return r.hog(240, "take 160", "say up", "await never").at(priority) }
	lowest, older, younger := holder(0), holder(100), holder(100)
	for _, o := range []order{lowest, older, younger} {
		r.launch(o)
	}
	left := []order{lowest, younger, older}
	for i := 0; len(left) > 1; i++ {
		before := r.Usage()
		r.open(service, fmt.Sprint(i))
		eventually(t, "the service has grown and been sampled", func() bool {
			return strings.Contains(r.stdout(service), fmt.Sprintln("step"+fmt.Sprint(i))) && r.Usage() != before
		})
		if r.Latest(left[0].Id).Phase == cell.Progress_ENDED {
			wantExit(t, r.end(left[0]), cell.Exit_EVICTED, 137, "evicted for production: prod tasks have grown")
			left = left[1:]
		}
		r.wantRunning(left[1:]...)
	}
	r.wantRunning(service, older)
}

func TestIsolationDoesNotCountPageCacheAsUse(t *testing.T) {
	r := confined(t)
	r.config.RAM = 192 * cell.MiB
	r.start()
	reader := r.batch("echo up; " + gate("go") + "; dd if=/dev/zero of=file bs=1024k count=160 conv=fsync; cat file file >/dev/null; echo cached; " + idle).prod()
	reader.spec.Resources.RamBytes = 192 * cell.MiB
	r.launch(reader)
	r.awaitReclaimed(128)
	batch := r.hog(128, "take 32", "say up", "await never")
	r.launch(batch)
	r.open(reader, "go")
	eventually(t, "the file is cached", func() bool { return strings.Contains(r.stdout(reader), "cached") })
	before := r.Usage()
	eventually(t, "there is another sample", func() bool { return r.Usage() != before })
	if used := r.usageOf(reader); used.peakRAM == 0 || used.peakRAM > 32*cell.MiB {
		t.Errorf("its usage is %+v", used)
	}
	r.wantRunning(reader, batch)
}

func TestIsolationDoesNotBlameATaskForAParentThatOverflows(t *testing.T) {
	r := confined(t).start()
	// It has filled its own limit before, with cache.
	o := r.batch(`dd if=/dev/zero of=file bs=1024k count=160 conv=fsync; echo up; ` + gate("go") + `; dd if=/dev/zero of=/dev/null bs=96M count=1; ` + idle).prod()
	o.spec.Resources.RamBytes, o.spec.Retries = 128*cell.MiB, 3
	r.launch(o)
	eventually(t, "the machine has shrunk", func() bool { return r.borglet.agent.tree.LimitMemory(64*cell.MiB) == nil })
	r.open(o, "go")
	exit := r.end(o)
	wantExit(t, exit, cell.Exit_EVICTED, 137, "within its own limit")
	if strings.Contains(exit.Reason, "for production") || r.Latest(o.Id).Restarts != 0 {
		t.Errorf("it ended as %v", r.Latest(o.Id))
	}
}

func TestIsolationReportsUsageAndNoticesAnIdleTaskWake(t *testing.T) {
	r := confined(t).start()
	o := r.batch("mkfifo wake; echo up; read _ <wake; dd if=/dev/zero of=/dev/null bs=64M count=100000")
	r.launch(o)
	eventually(t, "it is seen to be idle", func() bool {
		used := r.usageOf(o)
		return used.ram > 0 && used.cpu == 0
	})
	r.open(o, "wake")
	eventually(t, "it is seen to be busy", func() bool {
		used := r.usageOf(o)
		return used.cpu > 10 && used.ram >= 64*cell.MiB && used.reservedRAM == o.spec.Resources.RamBytes
	})
	r.place(o.stopping())
	if peak := r.end(o).Peak; peak.GetRamBytes() < 64*cell.MiB || peak.GetCpuMillis() <= 10 {
		t.Errorf("its peak is %v", peak)
	}
}

func TestIsolationLendsOnlyToNonProdAndNeverHoldsProdUp(t *testing.T) {
	r := confined(t)
	r.config.RAM = cell.GiB
	r.start()
	sized := func(mebibytes int64) order {
		o := r.service(idle)
		o.spec.Resources.RamBytes = mebibytes * cell.MiB
		return o
	}
	lender, miser, borrower := sized(512).prod(), sized(256).prod(), sized(640)
	miser.spec.NoReclaim = true
	r.launch(miser)
	r.launch(lender)
	r.awaitReclaimed(384)
	r.launch(borrower)
	if reserved := r.usageOf(miser).reservedRAM; reserved != 256*cell.MiB {
		t.Errorf("a task that opted out has %d reserved", reserved)
	}

	r.restart()
	r.awaitReclaimed(384)
	greedy, tooLarge, last := sized(256), sized(257).prod(), sized(256).prod()
	r.place(greedy, tooLarge, last)
	wantExit(t, r.end(greedy), cell.Exit_REFUSED, noCode, "ram 256MiB")
	wantExit(t, r.end(tooLarge), cell.Exit_REFUSED, noCode, "256MiB free")
	r.AwaitPhase(last.Id, cell.Progress_RUNNING)

	r.place(lender.stopping(), last.stopping())
	if reclaimed := r.Usage().Reclaimed; reclaimed.GetRamBytes() != 0 {
		t.Errorf("%v is still lent", reclaimed)
	}
	r.wantRunning(miser, borrower)
}

func TestIsolationKeepsTheHistoryOfUsageOverARestart(t *testing.T) {
	r := confined(t).start()
	o := r.service(idle).prod()
	r.launch(o)
	r.awaitReclaimed(128)
	r.down()
	r.editStore(func(s *store) {
		found, err := s.load()
		check(t, err)
		blank, err := reclaim.New(reclaim.Config{}).MarshalBinary()
		if check(t, err); len(found.history) <= len(blank) {
			t.Errorf("the history is %q", found.history)
		}
	})
	r.start()
	r.awaitReclaimed(128)

	r.down()
	r.editStore(func(s *store) { s.set([]byte{kindHistory}, []byte("damaged")) })
	r.start()
	r.awaitReclaimed(128)
	r.wantRunning(o)
}

func TestNothingIsLentDuringTheStartUpWindow(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.ReclaimAfter = time.Hour
	if r.start().Usage() == nil {
		t.Error("the first reply has no usage")
	}
	o := r.service(idle).prod()
	r.launch(o)
	eventually(t, "it is sampled", func() bool { return r.usageOf(o).ram > 0 })
	if usage := r.Usage(); usage.Reclaimed.Amount() != (cell.Amount{}) || r.usageOf(o).reservedRAM != o.spec.Resources.RamBytes {
		t.Errorf("the usage is %v", usage)
	}
}

func TestProdWaitsOnlyForTheStoppingTasksWhoseRoomItNeeds(t *testing.T) {
	r := started(t)
	staying, victim := r.service(idle).withCores(30), r.batch(lingering).withCores(40)
	r.launch(staying)
	r.launch(victim)
	beside, heir := r.service(idle).withCores(30).prod(), r.service(idle).withCores(70).prod()
	r.place(victim.stopping(), beside, heir)
	r.AwaitPhase(beside.Id, cell.Progress_RUNNING)
	r.wantWaiting("free cpu", heir)
	r.open(victim, "go")
	r.AwaitPhase(heir.Id, cell.Progress_RUNNING)
	r.wantRunning(staying)
}
