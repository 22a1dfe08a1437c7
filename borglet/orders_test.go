//go:build linux

package borglet

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
)

func TestOlderOrdersNeitherKillNorLaunchEvenAfterACrash(t *testing.T) {
	t.Parallel()
	r := newRig(t).startProcess(plainly)
	kept, revived := r.service(idle), r.service(idle)
	current := request(kept)
	current.Position = &api.Position{Incarnation: 1, Epoch: 2, Sequence: 10}
	r.Send(current)
	pid := r.AwaitPhase(kept.Id, cell.Progress_RUNNING).Pid
	r.down()
	r.start()
	for _, older := range []*api.Position{{Incarnation: 1, Epoch: 2, Sequence: 9}, {Incarnation: 1, Epoch: 1, Sequence: 99}, {Epoch: 9}} {
		link := r.master.Poll(t, machineName, current.Position)
		stale := request(kept.stopping(), revived)
		stale.Position = older
		if link.Send(stale); status.Code(link.Err()) != codes.FailedPrecondition {
			t.Errorf("orders from %v gave %v", older, link.Err())
		}
	}
	link := r.master.Poll(t, machineName, current.Position)
	if p := link.AwaitPhase(kept.Id, cell.Progress_RUNNING); p.Pid != pid || !running(int(pid)) || link.Latest(revived.Id) != nil {
		t.Errorf("the tasks are %v and %v", p, link.Latest(revived.Id))
	}
}

func TestOnlyAStopStops(t *testing.T) {
	r := started(t)
	o := r.service(idle)
	pid := r.launch(o)
	r.Link = r.master.Poll(t, machineName, &api.Position{Incarnation: 2})
	r.confirm(o)
	r.run(r.batch("true"))
	if p := r.Latest(o.Id); p.Phase != cell.Progress_RUNNING || !running(pid) {
		t.Errorf("the task is %v", p)
	}
}

func TestAStopThatOvertakesItsPlacementWins(t *testing.T) {
	r := started(t)
	o := r.batch("true")
	r.Send(&api.PollRequest{Placements: []*cell.Placement{o.stopping().Placement}})
	wantExit(t, r.end(o), cell.Exit_STOPPED, noCode)
	r.restart()
	r.place(o)
	if p := r.Latest(o.Id); p.Exit.GetCause() != cell.Exit_STOPPED || exists(r.workFile(o, "")) {
		t.Errorf("the task is %v", p)
	}
}

func TestAPlacementThatRanElsewhereIsLostRatherThanLaunched(t *testing.T) {
	r := started(t)
	o := r.batch("true")
	o.Progress = &cell.Progress{Phase: cell.Progress_RUNNING, Restarts: 2}
	r.place(o)
	wantExit(t, r.end(o), cell.Exit_LOST, noCode)
	if exists(r.workFile(o, "")) {
		t.Error("it was prepared")
	}
}

func TestAnEndIsReportedUntilConfirmedAndNeverRunsAgain(t *testing.T) {
	r := started(t)
	o := r.batch("echo ran")
	r.run(o)
	r.restart()
	if !r.Latest(o.Id).GetExit().Succeeded() {
		t.Fatalf("the first reply had %v", r.Latest(o.Id))
	}
	r.place(o)
	r.confirm(o)
	r.restart()
	if p := r.Latest(o.Id); p != nil {
		t.Errorf("a confirmed end is still reported: %v", p)
	}
	r.place(o)
	wantExit(t, r.end(o), cell.Exit_EXITED, 0)
	wantText(t, r.stdout(o), "ran\n")
}

func TestIncompleteOrdersAreRefused(t *testing.T) {
	r := started(t)
	noLaunch, noCommand, noPorts := r.batch("true"), r.batch(""), r.batch("true")
	noPorts.spec.Ports = []*cell.Port{{Name: "http"}}
	r.Send(&api.PollRequest{Placements: []*cell.Placement{noLaunch.Placement}})
	r.place(noCommand, noPorts)
	for _, o := range []order{noLaunch, noCommand, noPorts} {
		wantExit(t, r.end(o), cell.Exit_REFUSED, noCode, "came without")
	}
}

func BenchmarkTrivialTasks(b *testing.B) {
	r := newRig(b)
	r.config.CPUMillis = cell.MaxCPUMillis
	r.start()
	const atOnce = 50
	for b.Loop() {
		orders := make([]order, atOnce)
		for i := range orders {
			orders[i] = r.batch("")
			orders[i].spec.Argv = []string{"/bin/true"}
		}
		r.place(orders...)
		for _, o := range orders {
			r.end(o)
		}
	}
	b.ReportMetric(float64(b.N*atOnce)/b.Elapsed().Seconds(), "tasks/s")
}

func TestABareStopStopsATaskThatTheMasterNoLongerKnows(t *testing.T) {
	r := started(t)
	known, unrecorded := r.service(idle), r.service(idle)
	pids := []int{r.launch(known), r.launch(unrecorded)}
	r.down()
	r.editStore(func(s *store) { s.delete(idKey(kindPlacement, unrecorded.Id)) })
	r.start()
	for i, o := range []order{known, unrecorded} {
		r.Send(&api.PollRequest{Placements: []*cell.Placement{{Id: o.Id, StopReason: "the cell has forgotten it"}}})
		wantExit(t, r.end(o), cell.Exit_STOPPED, 143, "forgotten")
		awaitGone(t, pids[i])
	}
}

func TestWhatArrivesDuringAShutdownIsRefused(t *testing.T) {
	r := started(t)
	holder, late := r.batch(lingering), r.batch("true")
	r.launch(holder)
	done := make(chan error, 1)
	go func() { done <- r.borglet.Shutdown(t.Context()) }()
	eventually(t, "the machine says so", func() bool { return r.Info().Condition == conditionClosing })
	r.place(late)
	wantExit(t, r.end(late), cell.Exit_REFUSED, noCode, "shutting down")
	r.open(holder, "go")
	check(t, <-done)
	r.borglet = nil
}

func TestAnInheritedPlacementIsNeverLaunched(t *testing.T) {
	r := started(t)
	o := r.batch("true")
	o.Inherited = true
	r.place(o)
	wantExit(t, r.end(o), cell.Exit_LOST, noCode)
	if exists(r.workFile(o, "")) {
		t.Error("it was prepared")
	}
}

func TestARestoredMasterIsToldOfLaterPlacementsAndTheOldOneIsRefused(t *testing.T) {
	r := started(t)
	known, later, finished := r.service(idle), r.service(idle), r.batch("true")
	r.launch(known)
	pid := r.launch(later)
	r.run(finished)
	old := r.Link
	restored := r.master.Poll(t, machineName, &api.Position{Incarnation: 9})
	restored.Send(&api.PollRequest{Survey: []*cell.IdRange{{After: known.Id, Through: 1 << 50}}})

	found := map[uint64]*cell.Unknown{}
	for _, unknown := range restored.Survey().GetPlacements() {
		found[unknown.Placement.Id] = unknown
	}
	got := found[later.Id]
	if len(found) != 2 || !found[finished.Id].GetPlacement().GetProgress().GetExit().Succeeded() ||
		got.GetJob() != later.spec.JobName() || int(got.Placement.Progress.Pid) != pid || !bytes.Equal(got.Fingerprint, later.spec.Fingerprint()) {
		t.Errorf("the survey has %v", found)
	}
	stale := request(later.stopping())
	stale.Position = &api.Position{Incarnation: 1, Epoch: 99, Sequence: 99}
	if old.Send(stale); status.Code(old.Err()) != codes.FailedPrecondition || !running(pid) {
		t.Errorf("the old master's stop gave %v", old.Err())
	}
}

func TestAVersionNumberThatARestoreGaveOutAgainRunsItsOwnSpec(t *testing.T) {
	r := started(t)
	old, anew := r.service(idle), r.batch("echo anew")
	r.launch(old)
	anew.JobId, anew.Version, anew.VersionIncarnation = old.JobId, old.Version, 9
	anew.launch.Version.JobId, anew.launch.Version.Incarnation = old.JobId, 9
	wantText(t, r.run(anew), "anew\n")
}
