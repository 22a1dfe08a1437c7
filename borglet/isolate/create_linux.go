package isolate

import "errors"

// Create makes the group, and that of its alloc if it is the first there.
func (g *Group) Create() error {
	if alloc := g.parent(); g.Alloc != nil {
		if err := alloc.create(*g.Alloc); err != nil {
			return err
		}
		if err := alloc.delegate(); err != nil {
			return err
		}
	}
	err := g.create(g.Limits)
	if err == nil && g.V2 {
		err = write(g.dir(memory), "memory.oom.group", "1")
	}
	return errors.Join(err, g.hideGPUs(g.Limits.HiddenGPUs))
}

func (c Cgroup) create(limits Limits) error {
	if err := c.make(); err != nil {
		return err
	}
	err := writeNumber(c.dir(memory), c.memoryLimitFile(), limits.RAM)
	if err == nil && !c.V2 {
		err = optional(writeNumber(c.dir(memory), "memory.memsw.limit_in_bytes", limits.RAM))
	}
	return errors.Join(err, c.setShares(limits))
}
