package cell

import (
	"cmp"
	"testing"
)

func TestProgressOnlyMovesForward(t *testing.T) {
	inOrder := []*Progress{
		nil, {Phase: Progress_RUNNING}, {Phase: Progress_BACKOFF}, {Phase: Progress_STARTING, Restarts: 1},
		{Phase: Progress_RUNNING, Restarts: 5}, {Phase: Progress_ENDED, Restarts: 1},
	}
	for i, a := range inOrder {
		for j, b := range inOrder {
			if got := a.Compare(b); got != cmp.Compare(i, j) {
				t.Errorf("{%v} against {%v} gives %d", a, b, got)
			}
		}
	}
}

func TestOnlyATasksOwnFailureSpendsARetry(t *testing.T) {
	for cause, own := range map[Exit_Cause]bool{
		Exit_EXITED: true, Exit_LAUNCH_FAILED: true, Exit_UNKNOWN: true,
		Exit_STOPPED: false, Exit_LOST: false, Exit_REFUSED: false, Exit_MACHINE_FAULT: false,
	} {
		if exit := (&Exit{Cause: cause, Code: new(int32(1))}); exit.OwnFailure() != own || exit.Succeeded() {
			t.Errorf("%s: own failure %v, succeeded %v", cause, exit.OwnFailure(), exit.Succeeded())
		}
	}
	if exit := (&Exit{Code: new(int32(0))}); !exit.Succeeded() || exit.OwnFailure() {
		t.Error("status 0 is not a success")
	}
}
