//go:build linux

package borglet

import (
	"syscall"
	"testing"
	"time"

	"borgcell/cell"
)

func (r *rig) alloc(cores int64) order {
	o := r.batch("").withCores(cores)
	o.spec.Kind, o.spec.Grace, o.spec.Backoff, o.spec.Resources.RamBytes = cell.JobSpec_ALLOC_SET, nil, nil, 4*cell.GiB
	return o
}

func (o order) in(alloc order) order {
	o.AllocId = alloc.Id
	return o
}

const (
	writesShared = `echo shared >"$BORG_ALLOC_DIR/file"; `
	readsShared  = `cat "$BORG_ALLOC_DIR/file"`
)

func TestAnAllocsFolderOutlivesItsTasksAndTheDaemons(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.KeepFinished = time.Millisecond
	r.startProcess(plainly)
	alloc := r.alloc(100)
	writer := r.batch(writesShared).in(alloc)
	r.place(alloc, writer)
	wantExit(t, r.end(writer), cell.Exit_EXITED, 0)
	opened := r.AwaitPhase(alloc.Id, cell.Progress_RUNNING)
	r.confirm(writer)
	eventually(t, "the writer's own folder is removed", func() bool { return !exists(r.workFile(writer, "")) })

	r.killKeeper()
	r.down()
	r.start()
	wantText(t, r.run(r.batch(readsShared).in(alloc)), "shared\n")
	if p := r.Latest(alloc.Id); p.Phase != cell.Progress_RUNNING || p.StartedMs == 0 || p.StartedMs != opened.StartedMs {
		t.Errorf("the alloc was %v, and is %v", opened, p)
	}
	wantText(t, r.stdout(alloc), "")

	r.place(alloc.stopping())
	wantExit(t, r.end(alloc), cell.Exit_STOPPED, noCode, "taken down")
	if !exists(r.workFile(alloc, "file")) {
		t.Error("the folder went before the alloc's end was confirmed")
	}
	r.confirm(alloc)
	eventually(t, "the alloc's folder is removed", func() bool { return !exists(r.workFile(alloc, "")) })
}

func TestAnAllocsFolderIsReachedWhereRootMayNotMount(t *testing.T) {
	needRoot(t, "run tasks as other users")
	t.Parallel()
	r := newRig(t).startProcess(`exec setpriv --bounding-set -sys_admin "$0"`)
	alloc := r.alloc(1)
	r.place(alloc)
	wantText(t, r.run(r.batch(writesShared+readsShared).in(alloc)), "shared\n")
}

func TestTenantsTakeTheAllocsRoomAndTheMachinesPorts(t *testing.T) {
	t.Parallel()
	r := newRig(t).startWithGPUs("0,1")
	const port = 19997
	alloc := r.alloc(60).withGPUs(500, 1)
	server := r.service(lingering).withCores(50).withGPUs(300, 1).withPort(port).in(alloc)
	r.place(alloc)
	r.launch(server)
	r.run(r.batch("true").withCores(40).withGPUs(500, 1))
	wantText(t, r.run(r.batch(showGPUs).withCores(10).withGPUs(200, 1).in(alloc)), "[1] [GPU-ab11]\n")
	for phrase, o := range map[string]order{
		"the machine has 40 free":         r.batch("true").withCores(41),
		"its alloc has 10 free":           r.batch("true").withCores(11).in(alloc),
		"device 1, and its alloc has 0.2": r.batch("true").withGPUs(201, 1).in(alloc),
		"device 0, and its alloc has 0":   r.batch("true").withGPUs(100, 0).in(alloc),
		"belongs to another task":         r.batch("true").withPort(port),
		"its alloc is not on the machine": r.batch("true").in(r.alloc(1)),
		"something that is not an alloc":  r.batch("true").in(server),
		"an alloc cannot lie in another":  r.alloc(1).in(alloc),
	} {
		r.place(o)
		wantExit(t, r.end(o), cell.Exit_REFUSED, noCode, phrase)
	}
	heir := r.batch("true").withCores(50).in(alloc)
	r.place(server.stopping(), heir)
	r.wantWaiting("free cpu", heir)
	r.open(server, "go")
	wantExit(t, r.end(heir), cell.Exit_EXITED, 0)
}

func TestAnAllocEndsAfterItsTenantsAndKeepsItsRoomTillThen(t *testing.T) {
	r := started(t)
	alloc := r.alloc(100)
	told, untold, late := r.service(idle).in(alloc), r.service(lingering).in(alloc), r.batch("true").in(alloc)
	next := r.alloc(100)
	nextTenant := r.batch("true").in(next)
	r.place(alloc)
	r.launch(told)
	r.launch(untold)
	told.StopReason = "its own reason"
	r.place(alloc.stopping(), told, late, next, nextTenant)
	wantExit(t, r.end(late), cell.Exit_REFUSED, noCode, "its alloc is stopping")
	wantText(t, r.end(told).Reason, "its own reason")

	r.restart()
	r.wantWaiting("free cpu", next)
	r.wantWaiting("waiting for its alloc", nextTenant)
	if p := r.Latest(alloc.Id); p.Phase != cell.Progress_RUNNING {
		t.Errorf("while a tenant runs the alloc is %v", p)
	}
	r.open(untold, "go")
	wantExit(t, r.end(alloc), cell.Exit_STOPPED, noCode)
	wantExit(t, r.Latest(untold.Id).Exit, cell.Exit_STOPPED, 0, "its alloc is ending: the job was taken down")
	wantExit(t, r.end(nextTenant), cell.Exit_EXITED, 0)

	later := r.batch("true").in(alloc)
	r.place(later)
	wantExit(t, r.end(later), cell.Exit_REFUSED, noCode, "its alloc has ended")
}

func TestTenantsDoNotWaitForAnAllocThatWillNeverOpen(t *testing.T) {
	r := started(t)
	victim, tooBig, evicted := r.batch(lingering).withCores(100), r.alloc(101), r.alloc(100)
	refused, stopped := r.batch("true").in(tooBig), r.batch("true").in(evicted)
	r.launch(victim)
	r.place(victim.stopping(), tooBig, refused, evicted, stopped)
	wantExit(t, r.end(tooBig), cell.Exit_REFUSED, noCode, "needs cpu 101")
	wantExit(t, r.Latest(refused.Id).Exit, cell.Exit_REFUSED, noCode, "its alloc")
	r.place(evicted.stopping())
	wantExit(t, r.end(evicted), cell.Exit_STOPPED, noCode)
	wantExit(t, r.Latest(stopped.Id).Exit, cell.Exit_STOPPED, noCode)
}

func TestAnAllocIsLostWithItsMachine(t *testing.T) {
	for phrase, lose := range map[string]func(r *rig, tenantPID int){
		"shut down": func(r *rig, _ int) { check(r.t, r.borglet.Shutdown(r.t.Context())) },
		"rebooted": func(r *rig, tenantPID int) {
			r.down()
			check(r.t, syscall.Kill(tenantPID, syscall.SIGKILL))
			eventually(r.t, "the keeper has exited", func() bool { return r.keeperPID() == 0 })
			r.editStore(func(s *store) { s.set([]byte{kindBoot}, []byte("an earlier boot")) })
		},
	} {
		t.Run(phrase, func(t *testing.T) {
			r := started(t)
			alloc := r.alloc(1)
			tenant := r.service(idle).in(alloc)
			r.place(alloc)
			lose(r, r.launch(tenant))
			r.start()
			wantExit(t, r.end(alloc), cell.Exit_LOST, noCode, phrase)
			if exit := r.end(tenant); exit.Cause != cell.Exit_LOST {
				t.Errorf("its tenant ended with %v", exit)
			}
		})
	}
}

func TestAnAllocWhoseRecordIsUnreadableIsReclaimed(t *testing.T) {
	r := started(t)
	alloc := r.alloc(1)
	tenant := r.service(writesShared + idle).in(alloc)
	r.place(alloc)
	pid := r.launch(tenant)
	alloc.Progress = r.AwaitPhase(alloc.Id, cell.Progress_RUNNING)
	r.down()
	r.editStore(func(s *store) { s.set(idKey(kindPlacement, alloc.Id), []byte("\xff")) })
	r.start()
	r.place(alloc, tenant)
	wantText(t, r.run(r.batch(readsShared).in(alloc)), "shared\n")
	if !running(pid) {
		t.Error("its tenant was stopped")
	}
}
