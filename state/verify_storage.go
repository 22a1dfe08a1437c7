package state

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"borgcell/cell"
)

// verifyStorage checks that nothing has two writers, and that no task runs apart from its volumes.
func (c *Cell) verifyStorage(rebuilt *Cell) error {
	var problems []error
	same := func(a, b setsBy[versionKey]) bool { return len(a)+len(b) == 0 || reflect.DeepEqual(a, b) }
	if !same(c.secretUsers, rebuilt.secretUsers) || !same(c.volumeUsers, rebuilt.volumeUsers) || len(c.volumesOn) != len(rebuilt.volumesOn) || len(c.secretsOf) != len(rebuilt.secretsOf) {
		problems = append(problems, errors.New("the indexes of secrets and volumes have drifted"))
	}
	for _, v := range c.Volumes() {
		users := c.UsersOf(v)
		writers := slices.DeleteFunc(slices.Clone(users), func(u VolumeUser) bool { return !u.Writes })
		if len(users) > 0 && v.State == cell.Volume_DELETING || len(writers) > 1 {
			problems = append(problems, fmt.Errorf("the volume %s has two writers, or is deleted under a task", v.Name))
		}
	}
	for m := range c.Machines() {
		if !maps.Equal(m.written, rebuilt.machines[m.Name].written) {
			problems = append(problems, fmt.Errorf("the writers on %s are miscounted", m.Name))
		}
		for _, p := range m.Placements {
			problems = append(problems, c.verifyMounts(m, p))
		}
	}
	return errors.Join(problems...)
}

// verifyMounts lets a host path's next writer be placed while the last is stopping. Their borglet keeps them apart.
func (c *Cell) verifyMounts(m *Machine, p *cell.Placement) error {
	spec := c.VersionOf(p).Spec
	if len(spec.Volumes) == 0 || p.Inherited { // The records may be older than it is.
		return nil
	}
	task, class := cell.TaskName(spec.JobName(), p.Index), &Class{Mounts: spec.Volumes}
	if !p.Stopping() && slices.ContainsFunc(c.Occupants(m), func(o Occupant) bool { return o.Id != p.Id && class.writesWith(o.Spec) }) {
		return fmt.Errorf("%s is not alone in writing a host path", task)
	}
	for _, mount := range spec.Volumes {
		if mount.Volume != "" && c.volumesOn[m.Name][spec.VolumeOf(mount, p.Index)] == nil {
			return fmt.Errorf("%s runs apart from its volume %s", task, mount.Volume)
		}
	}
	return nil
}
