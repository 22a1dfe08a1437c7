//go:build linux

package borglet

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"borgcell/cell"
	"borgcell/cell/api"
)

func TestTasksOutliveAKilledBorglet(t *testing.T) {
	t.Parallel()
	r := newRig(t).startProcess(plainly)
	service, batch := r.service(idle), r.batch("echo before; "+gate("go")+"; echo after; exit 7")
	servicePID, batchPID, keeperPID := r.launch(service), r.launch(batch), r.keeperPID()
	r.down()
	r.open(batch, "go")
	awaitGone(t, batchPID)

	r.startProcess(plainly)
	r.place(service, batch)
	wantExit(t, r.end(batch), cell.Exit_EXITED, 7)
	wantText(t, r.stdout(batch), "before\nafter\n")
	if p := r.AwaitPhase(service.Id, cell.Progress_RUNNING); int(p.Pid) != servicePID || p.Restarts != 0 || r.keeperPID() != keeperPID {
		t.Errorf("the service is %v under keeper %d, want process %d under %d", p, r.keeperPID(), servicePID, keeperPID)
	}
}

func TestAnExitOutlivesAKeeperThatHadNothingLeftToDo(t *testing.T) {
	r := started(t)
	o := r.batch("echo up; " + gate("go") + "; exit 7")
	r.launch(o)
	r.down()
	r.open(o, "go")
	eventually(t, "the idle keeper has exited", func() bool { return r.keeperPID() == 0 })
	r.start()
	wantExit(t, r.end(o), cell.Exit_EXITED, 7)
}

func TestKillingTheKeeperStopsNoTaskAndLosesNoLine(t *testing.T) {
	r := started(t)
	o := r.service(`i=0; until [ -e go ]; do i=$((i+1)); echo $i; done; echo end; exec sleep 1000`)
	pid := r.launch(o)
	log := filepath.Join(r.borglet.folder.Placement(o.Id), "0")
	for range 3 {
		r.killKeeper()
		size := folderSize(t, log)
		eventually(t, "a new keeper copies output", func() bool { return folderSize(t, log) > size })
	}
	r.open(o, "go")
	eventually(t, "the last line is stored", func() bool { return strings.HasSuffix(r.stdout(o), "end\n") })
	for i, line := range strings.Fields(strings.TrimSuffix(r.stdout(o), "end\n")) {
		if line != fmt.Sprint(i+1) {
			t.Fatalf("line %d is %q", i+1, line)
		}
	}
	if p := r.Latest(o.Id); int(p.Pid) != pid || !running(pid) {
		t.Fatalf("the task is %v, want process %d", p, pid)
	}
	r.place(o.stopping())
	if exit := r.end(o); exit.Cause != cell.Exit_STOPPED || running(pid) {
		t.Errorf("the adopted task ended with %v", exit)
	}
}

func TestAnExitThatNobodySawIsUnknownButKeepsItsLastWords(t *testing.T) {
	t.Parallel()
	r := newRig(t).startProcess(plainly)
	o := r.batch("sleep 1000 & echo $!; " + gate("go") + "; echo last words")
	pid := r.launch(o)
	var child int
	_, err := fmt.Sscan(r.stdout(o), &child)
	check(t, err)
	// Frozen, the borglet cannot replace the keeper yet.
	check(t, r.process.Process.Signal(syscall.SIGSTOP))
	r.killKeeper()
	r.open(o, "go")
	eventually(t, "init has reaped the task", func() bool { return !exists(fmt.Sprint("/proc/", pid)) })
	check(t, r.process.Process.Signal(syscall.SIGCONT))
	wantExit(t, r.end(o), cell.Exit_UNKNOWN, noCode, "keeper")
	wantText(t, r.stdout(o), fmt.Sprintln(child)+"last words\n")
	if running(child) {
		t.Error("its child is still there")
	}
}

func TestNoTaskRunsTwiceWhateverIsKilledWhileTasksStart(t *testing.T) {
	for name, kill := range map[string]struct{ borglet, keeper bool }{"borglet": {true, false}, "keeper": {false, true}, "both": {true, true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t).startProcess(plainly)
			var all []order
			for round := range 6 {
				orders := make([]order, 20)
				for i := range orders {
					orders[i] = r.batch("echo ran >>runs; echo ran")
				}
				all = append(all, orders...)
				r.place(orders...)
				r.Await(orders[3*round].Id, func(p *cell.Progress) bool { return p.Phase != cell.Progress_STARTING })
				if kill.keeper {
					r.killKeeper()
				}
				if kill.borglet {
					r.down()
					r.startProcess(plainly)
				}
				r.place(all...)
			}
			for _, o := range all {
				exit, output := r.end(o), r.stdout(o)
				runs, _ := os.ReadFile(r.workFile(o, "runs"))
				// Only the keeper's death can hide a status, and only that of both can cost output.
				statusOK := exit.Succeeded() && string(runs) == "ran\n" || kill.keeper && exit.Cause == cell.Exit_UNKNOWN && len(runs) <= len("ran\n")
				if outputOK := output == string(runs) || kill.keeper && kill.borglet && output == ""; !statusOK || !outputOK {
					t.Errorf("placement %d ended with %v, after %q, and wrote %q", o.Id, exit, runs, output)
				}
			}
		})
	}
}

// editRecord rewrites what the keeper wrote down about a task's first launch.
func (r *rig) editRecord(o order, pattern, replacement string) {
	r.t.Helper()
	path := filepath.Join(r.config.Dir, logsDir, fmt.Sprint(o.Id), "0", "process.json")
	record, err := os.ReadFile(path)
	check(r.t, err)
	check(r.t, os.WriteFile(path, regexp.MustCompile(pattern).ReplaceAll(record, []byte(replacement)), 0o600))
}

func TestAReusedPidIsNeverSignalled(t *testing.T) {
	r := started(t)
	o := r.batch(idle)
	pid := r.launch(o)
	r.down()
	r.killKeeper()
	check(t, syscall.Kill(pid, syscall.SIGKILL))
	awaitGone(t, pid)

	bystander := exec.Command("cat")
	bystander.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := bystander.StdinPipe()
	check(t, err)
	check(t, bystander.Start())
	r.editRecord(o, `"pid":\d+`, fmt.Sprint(`"pid":`, bystander.Process.Pid))
	r.editRecord(o, `"start_ticks":\d+`, `"start_ticks":1`)

	r.start()
	r.place(o.stopping())
	wantExit(t, r.end(o), cell.Exit_UNKNOWN, noCode)
	input.Close()
	if err := bystander.Wait(); err != nil {
		t.Errorf("the bystander ended with %v", err)
	}
}

func TestATaskWhosePidWasNeverWrittenDownIsFound(t *testing.T) {
	r := started(t)
	o := r.service(idle)
	pid := r.launch(o)
	r.down()
	r.killKeeper()
	r.editRecord(o, `(?s)\n.*`, "\n")
	r.start()
	r.place(o.stopping())
	if exit := r.end(o); exit.Cause != cell.Exit_STOPPED || running(pid) {
		t.Errorf("it ended with %v", exit)
	}
}

// editStore changes the store of a borglet that is down.
func (r *rig) editStore(edit func(*store)) {
	r.t.Helper()
	s, _, err := openStore(filepath.Join(r.config.Dir, storeDir), slog.New(slog.DiscardHandler))
	check(r.t, err)
	edit(s)
	s.commit()
	check(r.t, s.close())
}

func TestALaunchThatWasCutOffBeforeItsClaimStillHappens(t *testing.T) {
	r := started(t)
	o := r.batch("echo ran")
	launch := filepath.Join(r.borglet.folder.Placement(o.Id), "0")
	check(t, os.MkdirAll(launch, 0o700))
	check(t, os.WriteFile(filepath.Join(launch, "process.json"), nil, 0o600))
	wantText(t, r.run(o), "ran\n")
}

func TestARebootLosesWhatHadNotSucceeded(t *testing.T) {
	r := started(t)
	service, batch := r.service(idle), r.batch("echo up; "+gate("go"))
	servicePID := r.launch(service)
	r.launch(batch)
	r.down()
	r.open(batch, "go")
	check(t, syscall.Kill(servicePID, syscall.SIGTERM))
	eventually(t, "the keeper has exited", func() bool { return r.keeperPID() == 0 })
	r.editStore(func(s *store) { s.set([]byte{kindBoot}, []byte("an earlier boot")) })
	r.start()
	wantExit(t, r.end(service), cell.Exit_LOST, noCode, "rebooted")
	wantExit(t, r.end(batch), cell.Exit_EXITED, 0)
}

func TestAnUnreadableRecordIsQuarantinedAndItsTaskReclaimed(t *testing.T) {
	r := started(t)
	damaged, sound := r.service(idle), r.service(idle)
	pid := r.launch(damaged)
	r.launch(sound)
	r.down()
	key := idKey(kindPlacement, damaged.Id)
	r.editStore(func(s *store) {
		s.set(key, []byte("\xff not a placement"))
		s.set([]byte("a"), nil)
	})
	r.start()
	r.AwaitPhase(sound.Id, cell.Progress_RUNNING)
	r.place(damaged)
	if p := r.AwaitPhase(damaged.Id, cell.Progress_RUNNING); int(p.Pid) != pid {
		t.Errorf("the task is %v, want process %d", p, pid)
	}
	_, closer, err := r.borglet.agent.store.db.Get(append([]byte{kindQuarantine}, key...))
	check(t, err)
	closer.Close()
}

func TestACorruptStoreIsSetAside(t *testing.T) {
	r := started(t)
	o := r.service(idle)
	pid := r.launch(o)
	r.restart() // This moves the records from Pebble's log to a table.
	r.down()
	tables, _ := filepath.Glob(filepath.Join(r.config.Dir, storeDir, "*.sst"))
	for _, table := range tables {
		data, err := os.ReadFile(table)
		check(t, err)
		check(t, os.WriteFile(table, make([]byte, len(data)), 0o600))
	}
	r.start()
	if aside, _ := filepath.Glob(filepath.Join(r.config.Dir, storeDir+".damaged-*")); len(aside) != 1 {
		t.Errorf("set aside: %v", aside)
	}
	r.place(o)
	if p := r.AwaitPhase(o.Id, cell.Progress_RUNNING); int(p.Pid) != pid {
		t.Errorf("the task is %v, want process %d", p, pid)
	}
}

func TestFollowingALogSurvivesTheKeeper(t *testing.T) {
	r := started(t)
	o := r.batch("echo one; " + gate("go") + "; echo two; exec sleep 1000")
	r.launch(o)
	stream, err := r.Client.ReadLog(t.Context(), &api.ReadLogRequest{PlacementId: o.Id, Follow: true})
	check(t, err)
	wantPiece(t, stream, "one\n")
	r.killKeeper()
	r.open(o, "go")
	wantPiece(t, stream, "two\n")
}
