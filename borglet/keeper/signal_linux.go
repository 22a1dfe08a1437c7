package keeper

import "golang.org/x/sys/unix"

// signalMain signals the main process alone, unless it has been told to stop.
func (k *keeper) signalMain(l *launch, name string) {
	if l.PID != 0 && l.End == nil && !l.Stopped && l.TimedOutMS == 0 {
		_ = unix.Kill(l.PID, unix.SignalNum("SIG"+name)) // It may just have ended.
	}
}
