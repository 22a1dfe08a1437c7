package isolate

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// Door has processes born in their cgroups, so that not one instruction runs outside.
// It belongs to one thread, which is locked to its goroutine and is not the main one.
type Door struct {
	// home holds, by controller, the v1 tasks file through which the thread comes back.
	home map[string]int
}

// Enter sees to it that a process that this thread starts with attributes is in the cgroup.
// If leave fails, the thread is stuck there. It must be called even if Enter fails.
func (d *Door) Enter(c Cgroup, attributes *syscall.SysProcAttr) (leave func() error, err error) {
	stay := func() error { return nil }
	if c.V2 {
		fd, err := open(c.dir(memory), unix.O_RDONLY)
		if err != nil {
			return stay, err
		}
		attributes.UseCgroupFD, attributes.CgroupFD = true, fd
		return func() error { return unix.Close(fd) }, nil
	}
	if err := d.findHome(c); err != nil {
		return stay, err
	}
	// A thread that moves itself takes none of the global locks that make moving a process slow.
	for _, dir := range c.dirs() {
		err = errors.Join(err, write(dir, "tasks", "0"))
	}
	return func() error { return d.goHome(c) }, err
}

func (d *Door) findHome(c Cgroup) error {
	if d.home == nil {
		d.home = map[string]int{}
	}
	for controller := range c.Bases {
		if _, known := d.home[controller]; known {
			continue
		}
		around, err := Here.enclosure()
		if err != nil {
			return err
		}
		fd, err := open(around.dir(controller)+"/tasks", unix.O_WRONLY)
		if err != nil {
			return err
		}
		d.home[controller] = fd
	}
	return nil
}

func (d *Door) goHome(c Cgroup) (err error) {
	// CPU comes first: until then the thread runs only as fast as the task would.
	for _, controller := range []string{cpu, memory, cpuacct, pids, devices, blkio} {
		if c.Bases[controller] != "" {
			_, failure := unix.Write(d.home[controller], []byte("0"))
			err = errors.Join(err, failure)
		}
	}
	return err
}

// canStartInCgroup tries it with a descriptor that is not open, so that nothing starts.
func canStartInCgroup() bool {
	_, err := syscall.ForkExec("/", []string{"/"}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: 1 << 30}})
	return errors.Is(err, unix.EBADF)
}
