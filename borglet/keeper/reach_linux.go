package keeper

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// expose lets tasks started from the calling thread reach work by its true
// path. In a mount namespace of the thread's own, it covers the folder that
// bars the way with an empty one, and mounts work back at its place inside.
// Tasks lose sight only of what they could not enter, and the host sees no change.
func expose(work string) error {
	barrier := Barrier(work)
	if barrier == "" {
		return nil
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("making a mount namespace: %w", err)
	}
	unix.Umask(0o022) // Unsharing has made the mask this thread's own.
	// As a slave, the namespace still sees what the host mounts later.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detaching the mount namespace: %w", err)
	}
	source, err := os.Open(work)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := unix.Mount("borglet", barrier, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0711,size=64k"); err != nil {
		return fmt.Errorf("covering %s: %w", barrier, err)
	}
	if err := os.MkdirAll(work, 0o711); err != nil {
		return err
	}
	if err := unix.Mount(fmt.Sprintf("/proc/self/fd/%d", source.Fd()), work, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", work, err)
	}
	return nil
}

// CanExpose reports whether a root keeper could let tasks reach work, by trying it.
func CanExpose(work string) bool {
	result := make(chan error)
	onOwnThread(func() { result <- expose(work) })
	return <-result == nil
}

// onOwnThread starts f on a thread that runs nothing else and ends with it.
func onOwnThread(f func()) {
	started := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end. Holding it forces the next attempt elsewhere.
			onOwnThread(f)
			runtime.UnlockOSThread()
			close(started)
			return
		}
		close(started)
		f()
	}()
	<-started
}
