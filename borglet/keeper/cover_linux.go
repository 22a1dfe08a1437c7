package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// cover is a file of the keeper's that tasks see in place of one of the host's.
type cover struct {
	text string
	// beneath is the host's file as last seen. When the host renames another over it, the kernel drops the mount from every namespace.
	beneath os.FileInfo
	// passes counts how often it must yet be mounted wherever it is missing. The second finds the tasks that were starting during the first.
	passes int
}

// show has tasks see text as the contents of a file of the host's. One that needs no cover gets none. The caller holds the names' lock.
func (k *keeper) show(hostFile, text string) error {
	c, ours := k.names.covers[hostFile], k.folders.TasksCopy(hostFile)
	existing, _ := os.Stat(ours) // Nil if there is none yet.
	if c == nil {
		if actual, _ := os.ReadFile(hostFile); string(actual) == text && existing == nil {
			return nil
		}
	}
	if c == nil || c.text != text || existing == nil {
		if err := overwrite(ours, text); err != nil {
			return err
		}
	}
	if c == nil {
		c = &cover{}
		k.names.covers[hostFile] = c
	}
	c.text = text
	now, err := os.Stat(hostFile)
	if err != nil {
		return err
	}
	if c.beneath == nil || !os.SameFile(now, c.beneath) || !now.ModTime().Equal(c.beneath.ModTime()) {
		c.beneath, c.passes = now, 2
	}
	if c.passes == 0 {
		return nil
	}
	if err = k.mountEverywhere(ours, hostFile); err == nil {
		c.passes--
	}
	return err
}

// overwrite keeps the file that is mounted, and never leaves it empty.
func overwrite(path, text string) error {
	_ = os.Mkdir(filepath.Dir(path), 0o700) // If it is not there after this, the file says so.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Truncate(int64(len(text))), file.Chmod(0o644), file.Close())
}

// mountEverywhere reports only what goes wrong for tasks to come. One that runs may end at any moment.
func (k *keeper) mountEverywhere(source, target string) error {
	startTicks := map[int]uint64{}
	k.mu.Lock()
	for _, l := range k.launches {
		if l.PID != 0 && l.End == nil && l.ContainerDir == "" { // A container has the file itself, and paths of its own choosing.
			startTicks[l.PID] = l.StartTicks
		}
	}
	k.mu.Unlock()
	result := make(chan error)
	onOwnThread(func() {
		err := unix.Unshare(unix.CLONE_FS)
		for _, home := range k.spawner.homes {
			if err == nil {
				err = mountIn(home[0], source, target)
			}
		}
		for pid, ticks := range startTicks {
			// Back first, since the last namespace may have another /proc.
			if err != nil || unix.Setns(int(k.spawner.homes[0][0].Fd()), unix.CLONE_NEWNS) != nil {
				break
			}
			if namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid)); err == nil {
				if stat, err := statOf(pid); err == nil && stat.Starttime == ticks && !isHosts(namespace) {
					_ = mountIn(namespace, source, target)
				}
				namespace.Close()
			}
		}
		result <- err
	})
	return <-result
}

// isHosts errs towards yes. A task of an earlier keeper may have no namespace of its own.
func isHosts(namespace *os.File) bool {
	its, err := namespace.Stat()
	hosts, hostErr := os.Stat("/proc/self/ns/mnt")
	return err != nil || hostErr != nil || os.SameFile(its, hosts)
}

// mountIn leaves the thread in the namespace.
func mountIn(namespace *os.File, source, target string) error {
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("setns", err)
	}
	ours, err := os.Stat(source)
	if err != nil {
		return err
	}
	if seen, err := os.Stat(target); err != nil || os.SameFile(ours, seen) {
		return err
	}
	return os.NewSyscallError("mounting "+target, unix.Mount(source, target, "", unix.MS_BIND, ""))
}
