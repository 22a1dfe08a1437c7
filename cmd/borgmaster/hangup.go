package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// untilHangUp returns a context that also ends when the terminal closes, or the reader of
// the output goes. By default either would kill the process and leave its tasks behind.
func untilHangUp(ctx context.Context) context.Context {
	ctx, end := context.WithCancel(ctx)
	// SIGPIPE is only disarmed: it also comes for every broken connection.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	hungUp := make(chan os.Signal, 1)
	if !signal.Ignored(syscall.SIGHUP) { // As under nohup.
		signal.Notify(hungUp, syscall.SIGHUP)
	}
	go func() {
		<-hungUp
		end()
	}()
	go func() {
		if awaitBrokenOutput() {
			end()
		}
	}()
	return ctx
}

// awaitBrokenOutput asks for no event, and so is told only of errors and hang-ups.
func awaitBrokenOutput() bool {
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdout)}, {Fd: int32(unix.Stderr)}}, -1)
		if !errors.Is(err, unix.EINTR) {
			return err == nil
		}
	}
}
