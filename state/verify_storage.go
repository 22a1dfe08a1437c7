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
		if len(users) > 0 && v.State == cell.Volume_DELETING || len(slices.DeleteFunc(users, func(u VolumeUser) bool { return !u.Writes })) > 1 {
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

func (c *Cell) verifyMounts(m *Machine, p *cell.Placement) error {
	spec, own := c.VersionOf(p).Spec, &Machine{}
	own.countWriters(spec, 1)
	for _, mount := range spec.Volumes {
		switch task := cell.TaskName(spec.JobName(), p.Index); {
		case p.Inherited: // The records may be older than it is.
		case mount.Volume != "" && c.volumesOn[m.Name][spec.VolumeOf(mount, p.Index)] == nil:
			return fmt.Errorf("%s runs apart from its volume %s", task, mount.Volume)
		case mount.WritesHostPath() && m.writersOf(mount.HostPath) > own.writersOf(mount.HostPath):
			return fmt.Errorf("%s is not alone in writing %s", task, mount.HostPath)
		}
	}
	return nil
}
