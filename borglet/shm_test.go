//go:build linux

package borglet

import (
	"crypto/rand"
	"testing"

	"borgcell/cell"
)

func TestIsolationTakesATasksSharedMemoryAwayWithIt(t *testing.T) {
	r, file := confined(t).start(), "/dev/shm/borgcell-test-"+rand.Text()
	look := "cat " + file + " 2>/dev/null || echo nothing"
	wantText(t, r.run(r.batch("echo left >"+file+"; "+look)), "left\n")
	if exists(file) {
		t.Errorf("%s is on the host", file)
	}

	alloc := r.alloc(1)
	alloc.spec.Resources.RamBytes = 2 * cell.DefaultRAM
	inside := func(shell string) order {
		tenant := r.batch(shell)
		tenant.AllocId = alloc.Id
		return tenant
	}
	writer := inside("echo shared >" + file + "; echo up; " + gate("go"))
	r.place(alloc)
	r.launch(writer)
	wantText(t, r.run(r.batch(look)), "nothing\n")
	wantText(t, r.run(inside(look)), "shared\n")
	r.open(writer, "go")
	wantExit(t, r.end(writer), cell.Exit_EXITED, 0)
	wantText(t, r.run(inside(look)), "nothing\n")
}
