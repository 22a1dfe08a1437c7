package borglet

import (
	"cmp"
	"maps"
	"net/netip"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"borgcell/borglet/gpus"
	"borgcell/borglet/isolate"
	"borgcell/borglet/keeper"
	"borgcell/borglet/volumes"
	"borgcell/cell"
	"borgcell/cell/api"
)

var standardPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// host is the part of a task's surroundings that is the same for all tasks.
type host struct {
	issuer  issuer
	machine string
	path    string
	gpus    gpus.Set
	// ownHosts are the addresses at which health checks look for a task.
	ownHosts []netip.Addr
	// root means that each owner has a user. Otherwise tasks run as user, the borglet's own.
	root  bool
	user  string
	site  isolate.Site
	whole isolate.Host
	// tree is nil on a machine without cgroups.
	tree         *isolate.Tree
	reclaimAfter time.Duration
	paths        volumes.Allowance
	diskGuard    *diskGuard
	// runtime is empty on a machine that runs no containers.
	runtime    string
	imageCache int64
	// driverRoot is the folder under which the GPUs' driver is installed.
	driverRoot string
}

func describeHost(machine string, devices gpus.Set) host {
	h := host{machine: machine, gpus: devices, root: os.Geteuid() == 0}
	h.path = taskPath(os.Getenv("PATH"), h.root)
	if self, err := user.Current(); err == nil && !h.root {
		h.user = self.Username
	}
	return h
}

// taskPath is the borglet's PATH and the standard one, without what tasks could not use.
func taskPath(own string, otherUser bool) string {
	var usable []string
	for _, dir := range append(filepath.SplitList(own), standardPath...) {
		if !filepath.IsAbs(dir) || slices.Contains(usable, dir) {
			continue
		}
		resolved, err := filepath.EvalSymlinks(dir)
		if err == nil && (!otherUser || keeper.Barrier(dir) == "" && keeper.Barrier(resolved) == "") {
			usable = append(usable, dir)
		}
	}
	return strings.Join(usable, ":")
}

// command returns the process for the placement's current launch.
func (h host) command(placement *cell.Placement, launch *api.Launch, f *folder) keeper.Command {
	spec, dir := launch.Version.Spec, f.workOf(placement.Id)
	facts := map[string]string{
		"BORG_JOB":         spec.JobName(),
		cell.IndexVariable: decimal(placement.Index),
		"BORG_REPLICAS":    decimal(launch.Replicas),
		"BORG_ATTEMPT":     decimal(placement.Attempt()),
		"BORG_MACHINE":     h.machine,
	}
	for i, port := range spec.Ports {
		facts[cell.PortVariable(port.Name)] = decimal(placement.Ports[i])
	}
	maps.Copy(facts, peerFacts(placement, launch, dir))
	if spec.ForEach != nil {
		line, _ := os.ReadFile(f.lineOf(placement.Id)) // The launch has been prepared, which checks that.
		facts[cell.LineVariable] = string(line)
	}
	if placement.AllocId != 0 {
		facts["BORG_ALLOC_DIR"] = f.workOf(placement.AllocId)
	}
	if h.gpus.OnHost {
		var numbers, ids []string
		for _, device := range placement.Gpus {
			numbers, ids = append(numbers, decimal(device)), append(ids, h.gpus.IDs[device])
		}
		facts["BORG_GPUS"], facts[gpus.VisibleVariable] = strings.Join(numbers, ","), strings.Join(ids, ",")
	}
	expand := func(text string) string {
		return cell.Expand(text, func(variable string) string { return facts[variable] })
	}

	env := h.surroundings(dir, spec.Owner)
	if spec.Image != nil { // Its image decides these.
		clear(env)
	}
	for name, value := range spec.Env {
		env[name] = expand(value)
	}
	maps.Copy(env, facts)

	command := keeper.Command{Dir: dir, Env: environ(env)}
	if h.root {
		command.UID, command.GIDs = launch.Uid, groupsOf(launch)
	}
	if spec.TimeLimit != nil {
		command.Limit = keeper.Limit{Time: spec.TimeLimit.AsDuration(), Grace: graceOf(spec)}
	}
	if command.Argv = commandLine(spec.Shell, spec.Argv, expand); len(command.Argv) == 0 {
		command.Argv = commandLine("", spec.Image.GetArgs(), expand)
	}
	return command
}

// surroundings returns the variables of a process that sees the host's files.
func (h host) surroundings(dir, owner string) map[string]string {
	return map[string]string{"PATH": h.path, "HOME": dir, "PWD": dir, "TMPDIR": filepath.Join(dir, tempDir), "USER": cmp.Or(h.user, owner), "LANG": "C.UTF-8"}
}

func environ(variables map[string]string) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}

func commandLine(shell string, argv []string, expand func(string) string) (line []string) {
	if shell != "" {
		return []string{"/bin/sh", "-c", expand(shell)}
	}
	for _, argument := range argv {
		line = append(line, expand(argument))
	}
	return line
}

func decimal(n uint32) string { return strconv.FormatUint(uint64(n), 10) }

// expand replaces the placeholders in a command or a variable of the task's.
func (t *task) expand(text string) string {
	return cell.Expand(text, func(variable string) string {
		if i := slices.IndexFunc(t.spec().Ports, func(port *cell.Port) bool { return cell.PortVariable(port.Name) == variable }); i >= 0 {
			return decimal(t.placement.Ports[i])
		}
		return decimal(t.placement.Index)
	})
}

// argvOf turns a further command in the task's spec into a command line.
func (t *task) argvOf(shell string, argv []string) []string {
	return commandLine(shell, argv, t.expand)
}
