//go:build linux

package borglet

import (
	"fmt"
	"strings"
	"testing"

	"borgcell/borglet/borglettest"
	"borgcell/cell"
)

// lingering takes no notice of SIGTERM, and exits when the test opens "go".
var lingering = "trap '' TERM; echo up; " + gate("go")

func (o order) withCores(cores int64) order {
	o.spec.Resources.CpuMillis = 1000 * cores
	return o
}

func (o order) withGPUs(millis int64, devices ...uint32) order {
	o.spec.Resources.GpuMillis, o.Gpus = millis, devices
	return o
}

// wantWaiting checks how the tasks stand once all earlier orders and reports have been dealt with.
func (r *rig) wantWaiting(phrase string, orders ...order) {
	r.t.Helper()
	for _, o := range orders {
		r.Await(o.Id, func(p *cell.Progress) bool { return strings.Contains(p.Note, phrase) })
		r.Sync()
		if p := r.Latest(o.Id); p.Phase != cell.Progress_STARTING || exists(r.workFile(o, "")) {
			r.t.Fatalf("placement %d did not wait: %v", o.Id, p)
		}
	}
}

func TestPreemptorsWaitForEveryVictimWhoseRoomTheyNeed(t *testing.T) {
	r := started(t)
	small, large := r.batch(lingering).withCores(30), r.batch(lingering).withCores(70)
	first, second, third := r.service(idle).withCores(40), r.service(idle).withCores(30), r.service(idle).withCores(30)
	r.launch(small)
	r.launch(large)
	r.place(first, small.stopping(), large.stopping())
	r.place(second, third)
	r.wantWaiting("free cpu", first, second, third)

	r.restart()
	r.wantWaiting("free cpu", first, second, third)
	r.open(small, "go")
	r.AwaitPhase(second.Id, cell.Progress_RUNNING)
	r.wantWaiting("free cpu", first, third)
	r.open(large, "go")
	r.AwaitPhase(first.Id, cell.Progress_RUNNING)
	r.AwaitPhase(third.Id, cell.Progress_RUNNING)
}

func TestAWaitingPreemptorThatIsEvictedPassesItsWaitOn(t *testing.T) {
	r := started(t)
	victim, evicted, winner := r.batch(lingering).withCores(100), r.batch("true").withCores(100), r.batch("true").withCores(100)
	r.launch(victim)
	r.place(victim.stopping(), evicted)
	r.wantWaiting("free cpu", evicted)
	r.place(winner, evicted.stopping())
	wantExit(t, r.end(evicted), cell.Exit_STOPPED, noCode)
	r.wantWaiting("free cpu", winner)
	r.open(victim, "go")
	wantExit(t, r.end(winner), cell.Exit_EXITED, 0)
	if exists(r.workFile(evicted, "")) {
		t.Error("the evicted task was prepared")
	}
}

// startWithGPUs offers those of borglettest.ThreeGPUs that are listed.
func (r *rig) startWithGPUs(visible string) *rig {
	r.t.Helper()
	return r.startProcess(fmt.Sprintf(`PATH='%s':$PATH CUDA_VISIBLE_DEVICES=%s exec "$0"`, borglettest.NvidiaSMI(r.t, borglettest.ThreeGPUs), visible))
}

const showGPUs = `echo "[${BORG_GPUS-unset}] [${CUDA_VISIBLE_DEVICES-unset}]"`

func TestATaskSeesOnlyItsOwnGPUs(t *testing.T) {
	t.Parallel()
	r := newRig(t).startWithGPUs("1,0")
	if info := r.Info(); info.Capacity.GpuMillis != 2000 || info.GpuModel != "NVIDIA H100" {
		t.Errorf("the machine is %v", info)
	}
	wantText(t, r.run(r.batch(showGPUs).withGPUs(2000, 0, 1)), "[0,1] [GPU-ab11,GPU-aa00]\n")
	wantText(t, r.run(r.batch(showGPUs).withGPUs(250, 1)), "[1] [GPU-aa00]\n")
	greedy := r.batch(showGPUs)
	greedy.spec.Env = map[string]string{"CUDA_VISIBLE_DEVICES": "0"}
	wantText(t, r.run(greedy), "[] []\n")
}

func TestGPUsAreCountedByDevice(t *testing.T) {
	t.Parallel()
	r := newRig(t).startWithGPUs("0,1")
	holder := r.service(lingering).withGPUs(600, 0)
	r.launch(holder)
	r.run(r.batch("true").withGPUs(400, 0))
	for phrase, o := range map[string]order{
		"0.5 of gpu device 0, and the machine has 0.4 free": r.batch("true").withGPUs(500, 0),
		"1 of gpu device 2, and the machine has 0 free":     r.batch("true").withGPUs(1000, 2),
		"without its GPU devices":                           r.batch("true").withGPUs(2000, 1, 1),
	} {
		r.place(o)
		wantExit(t, r.end(o), cell.Exit_REFUSED, noCode, phrase)
	}
	heir := r.batch("true").withGPUs(1000, 0)
	r.place(heir, holder.stopping())
	r.wantWaiting("free gpu device 0", heir)
	r.open(holder, "go")
	wantExit(t, r.end(heir), cell.Exit_EXITED, 0)
}

func TestATaskIsNotRestartedOnAGPUThatHasGone(t *testing.T) {
	t.Parallel()
	r := newRig(t).startWithGPUs("0,1")
	o := r.service(lingering).withGPUs(1000, 1)
	r.launch(o)
	r.down()
	r.startWithGPUs("0")
	r.open(o, "go")
	wantExit(t, r.end(o), cell.Exit_REFUSED, noCode, "no longer has gpu device 1")
}
