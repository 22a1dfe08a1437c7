package isolate

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// leafName is where the processes of a v2 enclosure go, since one with controllers for its children may hold none.
const leafName = "borg-daemons"

// v2Names are the controllers that have to be switched on in v2.
var v2Names = map[string]string{memory: "memory", cpu: "cpu", pids: "pids", blkio: "io"}

// enclosure returns the site's cgroup.
func (s Site) enclosure() (Cgroup, error) {
	hierarchies, err := s.hierarchies()
	if err != nil {
		return Cgroup{}, err
	}
	v1, unified := Cgroup{Bases: map[string]string{}}, ""
	for _, h := range hierarchies {
		if h.HierarchyID == 0 {
			unified = h.dir
		}
		for _, controller := range []string{memory, cpu, cpuacct, pids, devices, blkio} {
			if slices.Contains(h.Controllers, controller) && h.dir != "" {
				v1.Bases[controller] = h.dir
			}
		}
	}
	if v1.Bases[memory] != "" && v1.Bases[cpuacct] != "" {
		return v1, nil
	}
	unified = strings.TrimSuffix(unified, "/"+leafName)
	v2 := Cgroup{V2: true, Bases: map[string]string{cpuacct: unified, devices: unified}}
	for controller, name := range v2Names {
		if slices.Contains(strings.Fields(read(unified, "cgroup.controllers")), name) {
			v2.Bases[controller] = unified
		}
	}
	if v2.Bases[memory] == "" {
		return Cgroup{}, errors.New("its cgroup has no memory controller")
	}
	return v2, nil
}

// folderOf returns "" if no mount shows the cgroup. In a container, one may show only part of its hierarchy.
func folderOf(membership procfs.Cgroup, mounts []*procfs.MountInfo) string {
	for _, mount := range slices.Backward(mounts) {
		matches := mount.FSType == "cgroup2" && membership.HierarchyID == 0
		if mount.FSType == "cgroup" && len(membership.Controllers) > 0 {
			_, matches = mount.SuperOptions[membership.Controllers[0]]
		}
		if inside, err := filepath.Rel(mount.Root, membership.Path); matches && err == nil && filepath.IsLocal(inside) {
			return filepath.Join(mount.MountPoint, inside)
		}
	}
	return ""
}

// occupy makes an enclosure ready for children.
func (c Cgroup) occupy() (err error) {
	dir := c.dir(memory)
	for range 10 { // Its processes may fork while they are moved.
		if err = c.delegate(); !errors.Is(err, unix.EBUSY) {
			return err
		}
		if err := makeDir(dir + "/" + leafName); err != nil {
			return err
		}
		moveProcesses(dir, dir+"/"+leafName)
	}
	c.vacate()
	return err
}

// vacate undoes occupy, unless the enclosure has come to hold other cgroups.
func (c Cgroup) vacate() {
	dir := c.dir(memory)
	if !c.V2 || !slices.Equal(childrenOf(dir), []string{leafName}) || write(dir, "cgroup.subtree_control", c.switches("-")) != nil {
		return
	}
	for range 10 {
		moveProcesses(dir+"/"+leafName, dir)
		if !errors.Is(unix.Rmdir(dir+"/"+leafName), unix.EBUSY) {
			return
		}
		time.Sleep(10 * time.Millisecond) // One that is exiting cannot be moved.
	}
}

func moveProcesses(from, to string) {
	for _, pid := range processesIn(from) {
		_ = writeNumber(to, "cgroup.procs", int64(pid)) // It may have exited.
	}
}

func childrenOf(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

// takeTurn keeps the borglets of an enclosure from making and removing trees at the same time.
// Any user can take this lock, so it is not awaited for ever.
func (c Cgroup) takeTurn() (done func()) {
	fd, err := open(c.dir(memory), unix.O_RDONLY)
	if err != nil {
		return func() {}
	}
	for deadline := time.Now().Add(5 * time.Second); unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) != nil && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	return func() { unlock(fd) }
}

// unlock does not rely on closing: a child that is about to exec may have the descriptor too.
func unlock(fd int) {
	_ = unix.Flock(fd, unix.LOCK_UN)
	_ = unix.Close(fd)
}
