package isolate

import "errors"

// Resize changes the limits of a group that is in use. On v2, a memory limit below what cannot be reclaimed kills it, so the caller must look first.
func (c Cgroup) Resize(limits Limits) error {
	files := []string{c.memoryLimitFile()}
	if both := "memory.memsw.limit_in_bytes"; !c.V2 && read(c.dir(memory), both) != "" {
		// The limit on memory may never be above that on memory and swap together.
		if files = append(files, both); limits.RAM > number(read(c.dir(memory), files[0])) {
			files[0], files[1] = files[1], files[0]
		}
	}
	for _, name := range files {
		if err := writeNumber(c.dir(memory), name, limits.RAM); err != nil {
			return err
		}
	}
	return c.setShares(limits)
}

// setShares sets all the limits but that on memory.
func (c Cgroup) setShares(limits Limits) error {
	_ = c.setIOWeight(min(max(limits.CPUMillis/10, 10), 1000)) // Only where the kernel can.
	return errors.Join(c.setCPUWeight(limits.CPUMillis), c.limitProcesses(limits.Processes))
}
