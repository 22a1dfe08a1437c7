// Package isolate confines tasks with cgroups, v2 or v1, and reads what they use.
//
// Each borglet has one tree, beneath the cgroup that it was started in:
//
//	borglet-HASH        the machine's memory and processes
//	  prod
//	    12.0            placement 12, first launch
//	    alloc-7
//	      13.0
//	  non-prod          runs only when prod does not want to
//	    14.2
package isolate

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The controllers, by their names in v1.
const (
	memory  = "memory"
	cpu     = "cpu"
	cpuacct = "cpuacct"
	pids    = "pids"
	devices = "devices"
	blkio   = "blkio"
)

// Cgroup is one cgroup, in every hierarchy that is used. It need not exist.
type Cgroup struct {
	V2 bool `json:"v2,omitempty"`
	// Bases holds the folder of each controller from which Path leads on. On v2 all are the same.
	Bases map[string]string `json:"bases"`
	Path  string            `json:"path,omitempty"`
}

// Child returns the cgroup of that name inside c.
func (c Cgroup) Child(name string) Cgroup {
	c.Path += "/" + name
	return c
}

func (c Cgroup) parent() Cgroup {
	c.Path = c.Path[:strings.LastIndex(c.Path, "/")]
	return c
}

// dir returns "" for a controller that is not used.
func (c Cgroup) dir(controller string) string {
	if c.Bases[controller] == "" {
		return ""
	}
	return c.Bases[controller] + c.Path
}

// dirs lists each hierarchy once, that of memory first.
func (c Cgroup) dirs() []string {
	dirs := []string{c.dir(memory)}
	for _, controller := range slices.Sorted(maps.Keys(c.Bases)) {
		if dir := c.dir(controller); !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func (c Cgroup) either(v1, v2 string) string {
	if c.V2 {
		return v2
	}
	return v1
}

func (c Cgroup) make() error {
	for _, dir := range c.dirs() {
		if err := makeDir(dir); err != nil {
			return err
		}
	}
	return nil
}

// delegate lets the cgroup's children have settings of their own. In v1 they always can.
func (c Cgroup) delegate() error {
	if !c.V2 {
		return nil
	}
	return write(c.dir(memory), "cgroup.subtree_control", c.switches("+"))
}

// switches turns the controllers on or off in a v2 cgroup.subtree_control.
func (c Cgroup) switches(sign string) string {
	var list []string
	for controller, name := range v2Names {
		if c.Bases[controller] != "" {
			list = append(list, sign+name)
		}
	}
	return strings.Join(list, " ")
}

// Exists reports whether the cgroup is there in any hierarchy.
func (c Cgroup) Exists() bool {
	return slices.ContainsFunc(c.dirs(), func(dir string) bool { return unix.Access(dir, unix.F_OK) == nil })
}

// Processes lists those that are in the cgroup itself.
func (c Cgroup) Processes() []int {
	// On v1 the keeper has a thread there while it starts a task.
	return slices.DeleteFunc(processesIn(c.dir(memory)), func(pid int) bool { return pid == os.Getpid() })
}

// Kill sends SIGKILL to every process. On v1 it must be repeated until none is left.
func (c Cgroup) Kill() {
	if c.V2 && write(c.dir(memory), "cgroup.kill", "1") == nil {
		return
	}
	if found := c.Processes(); len(found) > 0 {
		_ = write(c.dir(pids), "pids.max", "0") // Otherwise a fork bomb refills each gap.
		for _, pid := range found {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}

// Remove removes a cgroup that lists no process. The kernel may take a moment to agree.
func (c Cgroup) Remove() (err error) {
	for _, dir := range c.dirs() {
		failure := unix.Rmdir(dir)
		for delay := time.Millisecond; errors.Is(failure, unix.EBUSY) && delay < 4*time.Second; delay *= 2 {
			time.Sleep(delay)
			failure = unix.Rmdir(dir)
		}
		if optional(failure) != nil {
			err = &os.PathError{Op: "rmdir", Path: dir, Err: failure}
		}
	}
	return err
}

// prune removes all that is empty of the cgroup and its descendants.
// Memory goes last, since a tree is found and locked there.
func (c Cgroup) prune() {
	for _, dir := range slices.Backward(c.dirs()) {
		pruneDir(dir)
	}
}

func pruneDir(dir string) {
	for _, name := range childrenOf(dir) {
		pruneDir(dir + "/" + name)
	}
	_ = unix.Rmdir(dir)
}
