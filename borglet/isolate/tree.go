package isolate

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	treePrefix = "borglet-"
	// whereFile leads a borglet back to its tree, even if it is started in another cgroup.
	whereFile = "cgroup.json"
)

// Tree is a borglet's cgroups. The borglet and its keeper each hold it, and the last to let go removes it.
type Tree struct {
	Top Cgroup
	// RAM is what all tasks together may use. Open leaves it to the caller to set that limit, since memory may be lent.
	RAM int64
	// lock is held shared, so that a tree that can be locked alone is known to be abandoned.
	lock      int
	processes int64
}

// Open finds or makes the tree of the borglet that owns a folder. Its error is a phrase for people.
// Without hideDevices a v1 tree spares each launch that hierarchy.
func (s Site) Open(folder string, ram int64, hideDevices bool) (*Tree, error) {
	top, err := s.locate(folder, hideDevices)
	if err != nil {
		return nil, err
	}
	around := top.parent()
	defer around.takeTurn()()
	s.removeAbandoned(top)
	t, err := plant(top, ram)
	if err == nil {
		where, _ := json.Marshal(top)
		if err = os.WriteFile(filepath.Join(folder, whereFile), where, 0o600); err != nil {
			unlock(t.lock)
		}
	}
	if err != nil {
		removeIfAbandoned(top)
		around.vacate()
		return nil, err
	}
	return t, nil
}

func (s Site) locate(folder string, hideDevices bool) (Cgroup, error) {
	sum := sha256.Sum256([]byte(folder))
	name := fmt.Sprintf("%s%x", treePrefix, sum[:6])
	var earlier Cgroup
	if where, err := os.ReadFile(filepath.Join(folder, whereFile)); err == nil && json.Unmarshal(where, &earlier) == nil &&
		earlier.Path == "/"+name && earlier.Exists() {
		return earlier, nil
	}
	around, err := s.enclosure()
	if err != nil {
		return Cgroup{}, err
	}
	for controller, dir := range around.Bases {
		switch err := unix.Access(dir, unix.W_OK); {
		case err == nil:
		case controller != memory && controller != cpuacct:
			delete(around.Bases, controller)
		case errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0:
			return Cgroup{}, errors.New("it is not root, and its cgroup is not delegated to it")
		default:
			return Cgroup{}, fmt.Errorf("it cannot write to %s: %w", dir, err)
		}
	}
	if around.V2 && !canStartInCgroup() {
		return Cgroup{}, errors.New("it cannot use clone3, which needs Linux 5.7 and a seccomp profile that allows it")
	}
	if around.V2 && !canFilterDevices() || !around.V2 && !hideDevices {
		delete(around.Bases, devices)
	}
	return around.Child(name), nil
}

func plant(top Cgroup, ram int64) (*Tree, error) {
	if err := top.parent().occupy(); err != nil {
		return nil, err
	}
	if err := top.make(); err != nil {
		return nil, err
	}
	if dir := top.dir(blkio); !top.V2 && dir != "" && top.setIOWeight(100) != nil && unix.Rmdir(dir) == nil {
		delete(top.Bases, blkio) // It has no weights, and would only slow launches down.
	}
	t, err := Hold(top)
	if err != nil {
		return nil, err
	}
	if err := t.configure(ram); err != nil {
		unlock(t.lock)
		return nil, err
	}
	return t, nil
}

func (t *Tree) configure(ram int64) error {
	top := t.Top
	t.RAM = ram
	if !top.V2 {
		_ = write(top.dir(memory), "memory.use_hierarchy", "1") // Later kernels know no other way.
	}
	// Swapping would turn a shortage into slowness for prod, where it should be an eviction.
	err := errors.Join(top.delegate(), optional(write(top.dir(memory), top.either("memory.swappiness", "memory.swap.max"), "0")))
	for _, class := range []Cgroup{t.Class(true), t.Class(false)} {
		err = errors.Join(err, class.make(), class.delegate())
	}
	if err != nil {
		return err
	}
	_, _ = t.Class(true).setIOWeight(1000), t.Class(false).setIOWeight(10) // Unenforced tells if that fails.
	return errors.Join(top.limitProcesses(t.processes*3/4), t.Class(false).limitProcesses(t.processes/2), t.SetPace(Yielding))
}

// Hold keeps a tree from being removed until Release.
func Hold(top Cgroup) (*Tree, error) {
	lock, err := open(top.dir(memory), unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(lock, unix.LOCK_SH|unix.LOCK_NB); err != nil {
		_ = unix.Close(lock)
		return nil, fmt.Errorf("locking %s: %w", top.dir(memory), err)
	}
	return &Tree{Top: top, lock: lock, processes: hostProcesses()}, nil
}

// Release removes the tree, unless it has processes or another holder.
func (t *Tree) Release() {
	around := t.Top.parent()
	defer around.takeTurn()()
	unlock(t.lock)
	removeIfAbandoned(t.Top)
	around.vacate()
}

// removeAbandoned clears up after neighbours whose daemons and tasks were all killed.
func (s Site) removeAbandoned(own Cgroup) {
	around, err := s.enclosure() // They may have used controllers that this tree does not.
	if err != nil || around.dir(memory) != own.parent().dir(memory) {
		return
	}
	for _, name := range childrenOf(around.dir(memory)) {
		if strings.HasPrefix(name, treePrefix) && "/"+name != own.Path {
			removeIfAbandoned(around.Child(name))
		}
	}
}

func removeIfAbandoned(top Cgroup) {
	if lock, err := open(top.dir(memory), unix.O_RDONLY); err == nil {
		defer unlock(lock)
		if unix.Flock(lock, unix.LOCK_EX|unix.LOCK_NB) == nil && !populated(top.dir(memory)) {
			top.prune()
		}
	}
}

func populated(dir string) bool {
	for _, name := range childrenOf(dir) {
		if populated(dir + "/" + name) {
			return true
		}
	}
	return read(dir, "cgroup.procs") != ""
}

// Class returns the parent of all prod tasks, or that of all others.
func (t *Tree) Class(prod bool) Cgroup {
	if prod {
		return t.Top.Child("prod")
	}
	return t.Top.Child("non-prod")
}

// Kind names the mechanism.
func (t *Tree) Kind() string { return t.Top.either("cgroup v1", "cgroup v2") }

// SharesCPU reports whether non-prod yields the CPU to prod.
func (t *Tree) SharesCPU() bool { return t.Top.dir(cpu) != "" }

// HidesDevices reports whether Limits.HiddenGPUs is enforced.
func (t *Tree) HidesDevices() bool { return t.Top.dir(devices) != "" }

// Unenforced says what the tree cannot do, and why.
func (t *Tree) Unenforced() (phrases []string) {
	if !t.SharesCPU() {
		phrases = append(phrases, "CPU is not shared by weight: its cgroup has no cpu controller")
	}
	if t.Top.dir(pids) == "" {
		phrases = append(phrases, "processes are not limited: its cgroup has no pids controller")
	}
	if !t.Class(true).hasIOWeight() {
		phrases = append(phrases, "disk I/O is not shared by weight: its cgroup has no I/O weights")
	}
	return phrases
}

// LimitMemory bounds all tasks together.
func (t *Tree) LimitMemory(bytes int64) error {
	return writeNumber(t.Top.dir(memory), t.Top.memoryLimitFile(), bytes)
}
