package borglet

import "time"

// delayStop reports whether a launched task's SIGTERM is held back, so that clients drop the task first.
// The wait is not stored: a borglet that restarts meanwhile begins it again.
func (a *agent) delayStop(t *task) bool {
	if t.placement.StopDelayMs == 0 || t.stopDelay == delayOver || a.shutdown != nil {
		return false
	}
	if t.stopDelay == delayRunning {
		return true
	}
	t.stopDelay = delayRunning
	epoch := a.position.GetEpoch()
	time.AfterFunc(time.Duration(t.placement.StopDelayMs)*time.Millisecond, func() {
		a.do(func() {
			// After a failover, the machines that the old leader polled may only just have heard.
			if t.stopDelay = delayOver; a.position.GetEpoch() != epoch {
				t.stopDelay = delayDue
			}
			if t.stage == launched {
				a.stopTask(t)
			}
		})
	})
	return true
}

// delayStage is how far the wait before a task's SIGTERM has come.
type delayStage int

const (
	delayDue delayStage = iota
	delayRunning
	delayOver
)
