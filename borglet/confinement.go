package borglet

import (
	"fmt"
	"log/slog"

	"borgcell/borglet/gpus"
	"borgcell/borglet/isolate"
	"borgcell/borglet/keeper"
	"borgcell/cell"
)

// openTree returns nil for a machine that cannot have cgroups. It says in info what is not enforced.
func openTree(site isolate.Site, f *folder, info *cell.MachineInfo, devices gpus.Set, log *slog.Logger) *isolate.Tree {
	_ = isolate.SetOOMScore(isolate.DaemonOOMScore) // Without the right to, it is as safe as prod.
	tree, err := site.Open(f.Home, info.Capacity.RamBytes, len(devices.HostMinors) > 0)
	if err != nil {
		info.Unenforced = []string{validText("CPU and processes are not limited, memory only by sampling, and nothing is reclaimed: " + err.Error())}
		log.Info("tasks run without cgroups", "why", err)
	} else {
		info.Isolation, info.Unenforced = tree.Kind(), tree.Unenforced()
	}
	if len(devices.HostMinors) > 0 && (tree == nil || !tree.HidesDevices()) {
		info.Unenforced = append(info.Unenforced, "GPUs are assigned only through "+gpus.VisibleVariable+": it may not filter devices")
	}
	return tree
}

// isProd goes by the alloc of a task that has one, since that is whose room it takes.
func (a *agent) isProd(t *task) bool {
	if alloc := a.allocOf(t); alloc != nil {
		t = alloc
	}
	return cell.IsProd(t.spec().GetPriority())
}

// confine gives a task's command its cgroup, its shared memory, and its place in the kernel's choice of victims.
func (a *agent) confine(t *task, command keeper.Command) keeper.Command {
	command.OOMScore = isolate.NonProdOOMScore
	if a.isProd(t) {
		command.OOMScore = isolate.ProdOOMScore
	}
	if t.placement.AllocId != 0 {
		command.Scope = fmt.Sprint("alloc ", t.placement.AllocId)
	} else if t.spec().GetGang() { // MPI talks through shared memory within a machine.
		command.Scope = fmt.Sprint("gang ", t.placement.JobId)
	}
	if a.tree == nil {
		return command
	}
	group := &isolate.Group{Limits: a.tree.LimitsFor(t.need())}
	group.Limits.HiddenGPUs = a.preparer.host.gpus.Hidden(t.placement.Gpus)
	parent := a.tree.Class(a.isProd(t))
	if alloc := a.allocOf(t); alloc != nil {
		parent, group.Alloc = a.cgroupOfAlloc(alloc), new(a.tree.LimitsFor(alloc.need()))
		group.Alloc.Processes *= 2 // So that a tenant as large as its alloc meets its own limit first.
	}
	group.Cgroup = parent.Child(fmt.Sprintf("%d.%d", t.id(), t.progress().Restarts))
	command.Group = group
	return command
}

func (a *agent) cgroupOfAlloc(alloc *task) isolate.Cgroup {
	return a.tree.Class(a.isProd(alloc)).Child(fmt.Sprint("alloc-", alloc.id()))
}

// removeAllocCgroup is for an alloc whose tenants have all ended. The keeper has removed theirs.
func (a *agent) removeAllocCgroup(alloc *task) {
	if a.tree == nil {
		return
	}
	cgroup := a.cgroupOfAlloc(alloc)
	a.helpers.Go(func() {
		if err := cgroup.Remove(); err != nil {
			a.log.Warn("could not remove an alloc's cgroup", "error", err)
		}
	})
}
