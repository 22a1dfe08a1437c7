package borglet

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/borglet/keeper"
	"borgcell/cell"
	"borgcell/cell/api"
)

// stage is what the agent is waiting for on a task's behalf.
type stage int

const (
	queued     stage = iota // Room, ports and its alloc.
	preparing               // Its folder and packages.
	launched                // The keeper, which may or may not have started it.
	collecting              // The masters, to take its outputs.
	backingOff              // The time for its restart.
	reserved                // A stop: it is an alloc, and open to tasks.
	vacating                // The ends of its tenants: it is an alloc, and ending.
	ended                   // The master, to confirm its end.
)

// task is a placement on this machine.
type task struct {
	// placement holds the borglet's own view of the progress. Others may read it, so it is replaced rather than changed.
	placement *cell.Placement
	// launch is nil only for a placement that will not be launched again.
	launch *api.Launch
	stage  stage
	// cancel interrupts the preparation or the back-off.
	cancel context.CancelFunc
	// ready is set while an opportunistic task has been prepared, and waits for room.
	ready *launchable
	// releaseLogs lets go of the FIFOs of the current launch.
	releaseLogs func()
	// changed, if anyone follows the task's log, is closed at its next output or progress.
	changed chan struct{}
	// launchedHere is false while the launch is an earlier borglet's.
	launchedHere bool
	// launchedAt is when the keeper was asked for the current launch, and meter is set once that runs.
	launchedAt time.Time
	meter      *meter
	// endChecks is set while a check of the current launch is being run.
	endChecks context.CancelFunc
	// awaited is how many sidecars of the current launch had begun when one was last waited for.
	awaited int
	// pendingExit is how a vacating alloc will end.
	pendingExit *cell.Exit
	// endTemplates is set while the templates of the current launch are kept up to date.
	endTemplates context.CancelFunc
	stopDelay    delayStage
}

func (t *task) id() uint64 { return t.placement.Id }

func (t *task) progress() *cell.Progress { return t.placement.Progress }

func (t *task) spec() *cell.JobSpec { return t.launch.GetVersion().GetSpec() }

func (t *task) key() keeper.Key {
	return keeper.Key{Placement: t.id(), Restarts: t.progress().Restarts}
}

func graceOf(spec *cell.JobSpec) time.Duration {
	if spec.GetGrace() == nil {
		return cell.DefaultGrace
	}
	return spec.Grace.AsDuration()
}

// dropLaunch lets go of all that was held for the current launch.
func (t *task) dropLaunch() {
	if t.cancel != nil {
		t.cancel()
	}
	if t.releaseLogs != nil {
		t.releaseLogs()
	}
	t.stopChecking()
	t.awaited = 0
	if t.endTemplates != nil {
		t.endTemplates()
	}
	t.endTemplates = nil
	t.cancel, t.releaseLogs, t.meter = nil, nil, nil
}

func (t *task) wakeFollowers() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

// track begins to keep a placement, which must have its progress set.
func (a *agent) track(placement *cell.Placement, launch *api.Launch) *task {
	t := &task{placement: placement}
	a.tasks[t.id()] = t
	if placement.Opportunistic() {
		a.board.Queued(t.id())
	}
	if t.progress().Phase != cell.Progress_ENDED {
		a.tenants.add(t)
	}
	if launch != nil {
		a.useVersion(t, launch)
	}
	return t
}

// launchFor applies the job's overrides, so that nothing else in the borglet need know of them.
func launchFor(launch *api.Launch, index uint32) *api.Launch {
	if len(launch.GetVersion().GetSpec().GetOverrides()) == 0 {
		return launch
	}
	own := proto.CloneOf(launch)
	own.Version.Spec = own.Version.Spec.ForTask(index)
	return own
}

func (a *agent) useVersion(t *task, launch *api.Launch) {
	key := versionOf(t.placement)
	if a.versions[key] == nil {
		a.versions[key] = &version{Launch: launch}
		a.store.put(key.key(), launch)
	} else if known := a.versions[key]; !sameUser(known.Launch, launch) || newAttempt(known.Launch, launch) { // Its owner may have been mapped anew.
		known.Launch = launch
		a.store.put(key.key(), launch)
	}
	a.versions[key].users++
	t.launch = launchFor(a.versions[key].Launch, t.placement.Index)
}

func (a *agent) untrack(t *task) {
	delete(a.tasks, t.id())
	a.store.delete(idKey(kindPlacement, t.id()))
	a.dropVersion(t)
}

func (a *agent) dropVersion(t *task) {
	if key := versionOf(t.placement); t.launch != nil {
		if a.versions[key].users--; a.versions[key].users == 0 {
			delete(a.versions, key)
			a.store.delete(key.key())
		}
	}
}

// observe changes what could be learnt again after a crash, and so costs no fsync.
func (a *agent) observe(t *task, change func(*cell.Progress)) {
	next := proto.CloneOf(t.placement)
	change(next.Progress)
	if !proto.Equal(next.Progress, t.progress()) {
		t.placement = next
		a.save(t)
	}
}

// decide makes a change that is on disk before it is reported or acted on.
func (a *agent) decide(t *task, change func(*cell.Progress)) {
	a.observe(t, change)
	a.store.needsSync = true
}

func (a *agent) save(t *task) {
	a.store.put(idKey(kindPlacement, t.id()), t.placement)
	a.report(t.id(), t.progress())
	t.wakeFollowers()
}

func (a *agent) report(id uint64, progress *cell.Progress) {
	a.reports = append(a.reports, &api.Report{PlacementId: id, Progress: progress})
}

func (a *agent) note(t *task, note string) {
	if t.progress().Note != note {
		a.observe(t, func(p *cell.Progress) { p.Note = validText(note) })
	}
}

// finish ends a placement of which nothing runs. An alloc first waits for its tenants, and keeps its room meanwhile.
func (a *agent) finish(t *task, exit *cell.Exit) {
	if t.dropLaunch(); t.ready != nil {
		a.keeper.Forget(t.key())
		t.ready = nil
	}
	if len(a.tenants[t.id()]) > 0 {
		t.stage, t.pendingExit, a.room.stale = vacating, exit, true
		return
	}
	t.stage = ended
	a.detach(t)
	a.room.release(t)
	a.withdrawLoan(t)
	if t.isAlloc() {
		a.removeAllocCgroup(t)
	}
	a.decide(t, func(p *cell.Progress) {
		endHealth(p, exit)
		p.Phase, p.Exit, p.Pid, p.Note = cell.Progress_ENDED, exit, 0, ""
	})
	a.log.Debug("placement ended", "placement", t.id(), "cause", exit.Cause, "reason", exit.Reason)
	a.leaveAlloc(t)
}

func exitNow(cause cell.Exit_Cause, reason string) *cell.Exit {
	return &cell.Exit{Cause: cause, Reason: validText(reason), AtMs: time.Now().UnixMilli()}
}

// validText mends text that quotes a file's name. Protobuf refuses a whole message for one stray byte.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
