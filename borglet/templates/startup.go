package templates

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A program is left alone for leastStartUp. One that has yet to handle a signal would die of it, and gets up to mostStartUp.
const leastStartUp, mostStartUp, startUpLook = time.Second, 10 * time.Second, 50 * time.Millisecond

// AwaitStartUp returns once a process can be expected to take a signal, or for "" a command that reloads it.
func AwaitStartUp(ctx context.Context, pid int, started time.Time, signal string) error {
	// From here on the clock is a steady one.
	started = time.Now().Add(-max(time.Since(started), 0))
	await(ctx, nil, time.After(leastStartUp-time.Since(started)))
	for slices.Contains([]string{"HUP", "USR1", "USR2"}, signal) && ctx.Err() == nil && time.Since(started) < mostStartUp && !expects(pid, signal) {
		await(ctx, nil, time.After(startUpLook))
	}
	return ctx.Err()
}

// expects reports whether a process catches a signal, or blocks it so as to read it.
func expects(pid int, signal string) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // The end of the process ends the wait.
	for line := range strings.Lines(string(status)) {
		name, value, _ := strings.Cut(line, ":")
		mask, _ := strconv.ParseUint(strings.TrimSpace(value), 16, 64)
		has := func(signal unix.Signal) bool { return mask>>(signal-1)&1 != 0 }
		// One that blocks even SIGSEGV is only forking, as a shell does with all signals blocked.
		if has(unix.SignalNum("SIG"+signal)) && (name == "SigCgt" || name == "SigBlk" && !has(unix.SIGSEGV)) {
			return true
		}
	}
	return false
}
