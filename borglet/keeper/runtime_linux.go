package keeper

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"borgcell/cell"
)

// What the keeper and the runtime add to a bundle.
const (
	imageDir   = "image"
	overlayDir = "overlay"
	runDir     = "run"
	pidFile    = "pid"
	runtimeLog = "runtime.log"
)

const cgroupMounts = "/sys/fs/cgroup"

// executeRuntime starts runc or crun, as root, from a thread that is in the task's cgroup and will
// come back to its own namespaces. It mounts in a new one, so every mount goes with the task's last process.
func executeRuntime(command Command, attributes *syscall.ProcAttr) (int, *End) {
	c, run := command.Container, filepath.Join(command.Container.Bundle, runDir)
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return 0, machineFault(fmt.Errorf("making a mount namespace: %w", err))
	}
	err := mountImage(c.Bundle, c.Layers)
	if err == nil {
		err = errors.Join(mountRunDir(run), sealCgroups(command.Group.V2))
	}
	if err != nil {
		return 0, machineFault(err)
	}
	binds := append([]Bind{{Source: "/sys", Target: "/sys", ReadOnly: true}, {Source: shmDir, Target: shmDir}, {Source: command.Dir, Target: TaskDir}}, c.Binds...)
	for i, view := range command.Views {
		// The runtime follows links, and by then a task may have put one in the view's own path.
		source := filepath.Join(run, strconv.Itoa(i))
		if err := view.showAt(source); err != nil {
			return 0, endedNow(cell.Exit_REFUSED, NoCode, err.Error())
		}
		binds = append(binds, Bind{Source: source, Target: cmp.Or(view.Inside, view.Path), ReadOnly: view.ReadOnly})
	}
	if err := writeConfig(run, configOf(command, binds)); err != nil {
		return 0, machineFault(err)
	}
	// The container is to stay in the cgroup that it is born in. runc has no way to say so, but to let it do without.
	leaveCgroups := "--rootless=true"
	if IsCrun(c.Runtime) {
		leaveCgroups = "--cgroup-manager=disabled"
	}
	defer unix.Umask(unix.Umask(0o022)) // For the folders that it makes to mount on.
	attributes.Dir, attributes.Env, attributes.Sys.Credential = run, nil, nil
	pid, err := syscall.ForkExec(c.Runtime, []string{
		c.Runtime, leaveCgroups, "--root", filepath.Join(run, "state"), "--log", filepath.Join(c.Bundle, runtimeLog), "--log-format", "json",
		"run", "--detach", "--no-new-keyring", "--pid-file", filepath.Join(c.Bundle, pidFile), "borg-task",
	}, attributes)
	if err != nil {
		return 0, machineFault(fmt.Errorf("running %s: %w", c.Runtime, err))
	}
	return pid, nil
}

// mountImage leaves the thread in the bundle. Names relative to that are short, and need no quoting.
func mountImage(bundle string, layers int) error {
	if err := unix.Chdir(bundle); err != nil {
		return &os.PathError{Op: "chdir", Path: bundle, Err: err}
	}
	if err := errors.Join(os.Mkdir(imageDir, 0o700), os.Mkdir(overlayDir, 0o700)); err != nil {
		return err
	}
	lower := make([]string, layers)
	for i := range lower {
		lower[i] = strconv.Itoa(i)
	}
	mount := func(more string) error {
		options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s%s", strings.Join(lower, ":"), UpperDir, overlayDir, more)
		return unix.Mount("image", imageDir, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
	}
	// Unless it is volatile, which came with Linux 5.10, each container's end syncs the whole disk.
	err := mount(",volatile")
	if errors.Is(err, unix.EINVAL) {
		err = mount("")
	}
	if err != nil {
		return fmt.Errorf("overlayfs cannot be mounted in its folder: %w", err)
	}
	return nil
}

// mountRunDir keeps the environment, which may hold secrets, off the disk.
func mountRunDir(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount("runtime", dir, "tmpfs", 0, "mode=0700"))
}

func writeConfig(dir string, config *specs.Spec) error {
	text, err := json.Marshal(config)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "config.json"), text, 0o600)
}

// sealCgroups makes them read-only in this namespace, so that the runtime makes none of its own and the task can still read its limits.
func sealCgroups(v2 bool) error {
	points := []string{cgroupMounts}
	if !v2 {
		hierarchies, _ := filepath.Glob(cgroupMounts + "/*")
		points = append(points, hierarchies...)
	}
	for _, point := range points {
		err := unix.Mount("", point, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
		if err != nil && !errors.Is(err, unix.EINVAL) { // It is not a mount.
			return fmt.Errorf("making %s read-only: %w", point, err)
		}
	}
	return nil
}

// configOf asks for no namespace but that of mounts. As process 1 a program would ignore
// SIGTERM unless it had a handler, and the network, the user and shared memory are the task's.
func configOf(command Command, binds []Bind) *specs.Spec {
	c := command.Container
	mounts := []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "nodev", "noexec"}},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755", "size=1m"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"}},
	}
	for _, bind := range binds {
		options := []string{"rbind", "nosuid"}
		if bind.ReadOnly {
			options = append(options, "ro")
		}
		mounts = append(mounts, specs.Mount{Destination: bind.Target, Type: "bind", Source: bind.Source, Options: options})
	}
	return &specs.Spec{
		Version: "1.0.2", // The latest that old runtimes accept.
		Root:    &specs.Root{Path: filepath.Join(c.Bundle, imageDir)},
		Process: &specs.Process{
			User: specs.User{UID: command.UID, GID: command.GIDs[0], AdditionalGids: command.GIDs[1:], Umask: new(uint32(0o022))},
			Args: command.Argv, Env: command.Env, Cwd: c.Dir,
			Capabilities: &specs.LinuxCapabilities{}, NoNewPrivileges: true,
		},
		Mounts: mounts,
		Linux:  &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.MountNamespace}}},
	}
}
