//go:build linux

package borglet

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"borgcell/borglet/borglettest"
	"borgcell/borglet/enrol"
	"borgcell/cell"
	"borgcell/cell/api"
)

func TestAForgottenMachineNoticesThatItIsNotPolledAndStopsItsTasks(t *testing.T) {
	r := started(t)
	task := r.service("echo up; exec sleep 3600")
	pid := r.launch(task)
	r.master.Forget(machineName)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.borglet.background.Go(func() { r.borglet.registerWhileUnpolled(ctx, 10*time.Millisecond) })
	awaitGone(t, pid)
	if exit := r.end(task); exit.Cause != cell.Exit_STOPPED || r.master.Machine(machineName).Name != "" {
		t.Errorf("the task ended with %v, and the cell has the machine %v", exit, r.master.Machine(machineName))
	}
}

func TestACellThatNeverKnewTheMachineStopsNoTask(t *testing.T) {
	r := started(t)
	task := r.batch("echo up; " + gate("end"))
	r.launch(task)
	r.Send(&api.PollRequest{Position: &api.Position{Incarnation: 2}})
	r.master.Forget(machineName)
	if failure, ok := errors.AsType[*enrol.Error](r.borglet.register(t.Context(), "")); !ok || !failure.Refused() {
		t.Fatalf("got %v, want a refusal", failure)
	}
	r.open(task, "end")
	wantExit(t, r.end(task), cell.Exit_EXITED, 0)
}

func TestTheMastersAddressesAreLearntFromOrdersThatAreObeyed(t *testing.T) {
	r := started(t)
	path := filepath.Join(r.config.Dir, enrolmentFile)
	masters := append(slices.Clone(r.master.Token.Masters), r.borglet.Address())
	r.Send(&api.PollRequest{Masters: masters})
	written, err := os.Stat(path)
	check(t, err)

	r.Send(&api.PollRequest{Masters: masters})
	r.Send(&api.PollRequest{Masters: masters[1:], Position: &api.Position{}})
	wantError(t, r.Err(), api.Superseded)
	stored, err := loadEnrolment(path)
	check(t, err)
	if now, _ := os.Stat(path); !slices.Equal(stored.Masters, masters) || !os.SameFile(written, now) {
		t.Errorf("the file names %v, want %v, written once", stored.Masters, masters)
	}
}

func TestAMasterThatHasMovedIsUsedWithNoRestart(t *testing.T) {
	r := started(t)
	r.Send(&api.PollRequest{Masters: []string{r.master.Move(t)}})
	o := r.batch("cat greeting")
	o.spec.Packages = r.upload("greeting", borglettest.Entry{Name: "greeting", Mode: 0o644, Contents: "hello"})
	wantText(t, r.run(o), "hello")
	check(t, r.borglet.register(t.Context(), ""))
}
