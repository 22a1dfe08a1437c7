//go:build linux

package borglet

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// resized returns the order that gives a placement the next version, with that much memory.
func (o order) resized(mebibytes int64) order {
	next := order{Placement: proto.CloneOf(o.Placement), launch: proto.CloneOf(o.launch)}
	next.Version, next.ResizedFrom, next.spec = o.Version+1, o.spec.Resources, next.launch.Version.Spec
	next.launch.Version.Number, next.spec.Resources.RamBytes = next.Version, mebibytes*cell.MiB
	return next
}

func (r *rig) awaitResize(o order) {
	r.t.Helper()
	r.Await(o.Id, func(p *cell.Progress) bool { return p.ResizedTo == o.Version })
}

func TestIsolationFollowsAResizeButNeverBelowWhatIsInUse(t *testing.T) {
	r := confined(t).start()
	o := r.hog(64, "say up", "await grow", "take 96", "say grown", "await burst", "take 256")
	r.launch(o)
	o = o.resized(256)
	r.place(o)
	r.awaitResize(o)
	r.open(o, "grow")
	eventually(t, "it uses more than its first limit", func() bool { return strings.Contains(r.stdout(o), "grown") })

	o = o.resized(80)
	r.place(o)
	r.Await(o.Id, func(p *cell.Progress) bool { return strings.Contains(p.Note, "it keeps its 256MiB of ram") })
	o = o.resized(192)
	r.place(o)
	r.awaitResize(o)
	r.restart()
	r.Await(o.Id, func(p *cell.Progress) bool { return p.ResizedTo == o.Version && p.Note == "" })
	r.wantRunning(o)

	r.open(o, "burst")
	wantExit(t, r.end(o), cell.Exit_OVER_LIMIT, 137, "its own memory limit of 192MiB", "peak of 192MiB")
}

func TestATaskGrowsOnlyOnceItsVictimsHaveGone(t *testing.T) {
	r := newRig(t)
	r.config.RAM = cell.GiB
	r.start()
	o, victim := r.service("echo up; "+gate("never")).prod(), r.batch("trap '' TERM; echo up; "+gate("leave"))
	victim.spec.Resources.RamBytes = 512 * cell.MiB
	r.launch(o)
	r.launch(victim)
	o = o.resized(768)
	r.place(o, victim.stopping())
	if p := r.Await(o.Id, func(p *cell.Progress) bool { return p.Note != "" }); p.ResizedTo != 0 || !strings.Contains(p.Note, "waiting for stopping tasks to free ram") {
		t.Errorf("beside its victim it is %v", p)
	}
	r.open(victim, "leave")
	r.awaitResize(o)
	r.wantRunning(o)
}
