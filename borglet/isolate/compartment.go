package isolate

// Compartment returns a cgroup inside a task's that tells some of its processes from the rest, and limits nothing.
// On v1 it lies in the hierarchy of cpuacct alone, so that memory and processes are counted just as without it.
func (c Cgroup) Compartment(name string) Cgroup {
	return Cgroup{V2: c.V2, Bases: map[string]string{memory: c.Bases[cpuacct]}, Path: c.Path}.Child(name)
}

// Compartments lists the names of those that exist.
func (c Cgroup) Compartments() []string { return childrenOf(c.dir(cpuacct)) }
