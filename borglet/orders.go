package borglet

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/borglet/logs"
	"borgcell/borglet/poll"
	"borgcell/cell"
	"borgcell/cell/api"
)

// obey takes in one poll request. A placement that it does not mention is left alone.
func (a *agent) obey(request *api.PollRequest) error {
	if err := poll.CheckPosition(request.Position, a.position); err != nil {
		return err
	}
	a.advance(request.Position)
	launches := make(map[versionKey]*api.Launch, len(request.Launches))
	for _, launch := range request.Launches {
		launches[versionIn(launch)] = launch
	}
	for _, order := range request.Placements {
		if t := a.tasks[order.Id]; t != nil {
			a.orderStopAfter(t, order.StopReason, order.StopDelayMs)
			a.orderRecall(t, order)
			a.orderResize(t, order, launches[versionOf(order)])
		} else if end := a.retained.ends[order.Id]; end != nil {
			a.report(order.Id, end)
		} else {
			a.accept(order, launches[versionOf(order)])
		}
	}
	// Only now, so that a tenant that the request stops too keeps the master's reason.
	for _, order := range request.Placements {
		a.stopTenants(order.Id)
	}
	for _, id := range request.Confirmed {
		a.confirm(id)
	}
	a.deleteVolumes(request.DeleteVolumes)
	a.retainStrays()
	if len(request.Survey) > 0 {
		a.describePlacements(request.Survey)
	}
	return nil
}

// describePlacements tells a restored master of those that its backup cannot know.
func (a *agent) describePlacements(ids []*cell.IdRange) {
	survey := poll.NewSurvey(ids)
	for _, t := range a.tasks {
		survey.Add(t.placement, t.spec())
	}
	a.afterCommit(func() { a.board.PostSurvey(survey) })
}

// advance syncs only for a new master. A mere step in the sequence reaches the
// disk no later than the first order that depends on it, so idle polls cost no fsync.
func (a *agent) advance(position *api.Position) {
	if position.Compare(a.position) == 0 {
		return
	}
	if position.GetIncarnation() != a.position.GetIncarnation() || position.GetEpoch() != a.position.GetEpoch() {
		a.store.needsSync = true
	}
	a.position = position
	a.store.put([]byte{kindPosition}, position)
}

// orderStop does nothing without a reason, and the first reason stays.
func (a *agent) orderStop(t *task, reason string) { a.orderStopAfter(t, reason, 0) }

func (a *agent) orderStopAfter(t *task, reason string, delayMs uint32) {
	if reason == "" || t.placement.Stopping() || t.stage == ended {
		return
	}
	t.placement = proto.CloneOf(t.placement)
	t.placement.StopReason, t.placement.StopDelayMs = reason, delayMs
	a.store.put(idKey(kindPlacement, t.id()), t.placement)
	a.store.needsSync = true
	a.withdrawLoan(t)
	a.stopTask(t)
}

func (a *agent) accept(order *cell.Placement, launch *api.Launch) {
	placement := proto.CloneOf(order)
	if placement.Progress == nil {
		placement.Progress = &cell.Progress{}
	}
	placement.Progress.Note = ""
	if known := a.versions[versionOf(order)]; launch == nil && known != nil {
		launch = known.Launch
	}
	t := a.track(placement, launch)
	a.save(t)
	a.store.needsSync = true

	switch traces := numbered(a.folder.Placement(t.id())); {
	case len(traces) > 0 && (launch != nil || order.Stopping()):
		a.reclaim(t, uint32(slices.Max(traces)))
	case a.leftFolder(t):
		a.openAlloc(t)
		a.resume(t)
	case order.Stopping():
		a.finish(t, stoppedExit(t))
	case placement.Progress.Compare(nil) > 0 || placement.Inherited:
		a.finish(t, exitNow(cell.Exit_LOST, "its machine has no record of it"))
	case a.shutdown != nil:
		a.finish(t, stoppedExit(t))
	default:
		if why := a.objection(t); why != "" {
			a.finish(t, exitNow(cell.Exit_REFUSED, why))
			return
		}
		a.wait(t)
	}
}

// reclaim takes back a placement that was launched here, but whose record was quarantined.
// Calling it lost would leave its process running beside a replacement.
func (a *agent) reclaim(t *task, latest uint32) {
	a.decide(t, func(p *cell.Progress) {
		if latest > p.Restarts {
			p.Phase, p.Restarts = cell.Progress_STARTING, latest
		}
	})
	a.resume(t)
}

// objection says why this machine can never run a task, or returns "".
func (a *agent) objection(t *task) string {
	spec, soleOwner := t.spec(), a.board.Info().SoleOwner
	devices, _ := cell.PerGPU(t.need()[cell.GPU])
	distinct := slices.Compact(slices.Sorted(slices.Values(t.placement.Gpus)))
	switch {
	case !t.isAlloc() && spec.GetImage() == nil && spec.GetShell() == "" && len(spec.GetArgv()) == 0:
		return "the order came without a command"
	case len(spec.Ports) != len(t.placement.Ports):
		return "the order came without its ports"
	case len(t.placement.Gpus) != devices || len(distinct) != devices:
		return "the order came without its GPU devices"
	case soleOwner != "" && spec.Owner != soleOwner:
		return fmt.Sprintf("the machine serves only %s", soleOwner)
	case soleOwner == "" && (privileged(t.launch.Uid) || slices.ContainsFunc(t.launch.Gids, privileged)):
		return "the order came without a user to run as, and tasks never run as root"
	}
	return a.allocObjection(t)
}

// confirm ignores a placement that has not ended here: only a stop stops.
func (a *agent) confirm(id uint64) {
	if t := a.tasks[id]; t != nil {
		if t.stage != ended {
			return
		}
		a.untrack(t)
		a.retain(id, t.progress())
	}
	a.afterCommit(func() { a.board.Withdraw(id) })
}

// resume picks up a placement that has not ended, from its stored progress.
func (a *agent) resume(t *task) {
	if t.isAlloc() {
		a.resumeAlloc(t)
		return
	}
	if a.room.hold(t); t.placement.Opportunistic() {
		a.room.backlog.Adopt(t.placement, t.spec())
	}
	if t.progress().Phase == cell.Progress_BACKOFF {
		a.backOff(t)
		if a.halted(t) {
			a.stopTask(t)
		}
		return
	}
	t.stage, t.launchedAt = launched, time.Now()
	a.lending.unheard[t] = struct{}{}
	t.releaseLogs = logs.Hold(a.folder.Launch(t.key()))
	a.query(t)
}
