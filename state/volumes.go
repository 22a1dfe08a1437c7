package state

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// What a machine says is on its disk is the truth, and the records follow it. That is how a volume is found
// again when a forgotten machine returns, or a backup is older than it. A record outlives its machine and its
// folder until a user deletes it, so that no task is given an empty folder in place of its data.

// Volumes returns every copy of every volume, by name and then machine.
func (c *Cell) Volumes() (all []*cell.Volume) {
	for _, copies := range sortedValues(c.volumes) {
		all = append(all, sortedValues(copies)...)
	}
	return all
}

// CopiesOf returns, by machine, those of owner/name/index that are not being deleted.
func (c *Cell) CopiesOf(name string) []*cell.Volume {
	return slices.DeleteFunc(sortedValues(c.volumes[name]), func(v *cell.Volume) bool { return v.State == cell.Volume_DELETING })
}

// VolumesToDelete returns the names of those that a machine is to remove.
func (c *Cell) VolumesToDelete(machine string) (names []string) {
	for name, v := range c.volumesOn[machine] {
		if v.State == cell.Volume_DELETING {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// VolumeUser is a task that has a volume, even if it is stopping.
type VolumeUser struct {
	Task   string
	Writes bool
}

// UsersOf returns the tasks that have a copy of a volume, by name.
func (c *Cell) UsersOf(v *cell.Volume) (users []VolumeUser) {
	m := c.machines[v.Machine]
	if m == nil {
		return nil
	}
	for _, p := range m.Placements {
		spec := c.VersionOf(p).Spec
		for _, mount := range spec.Volumes {
			if mount.Volume != "" && spec.VolumeOf(mount, p.Index) == v.Name {
				users = append(users, VolumeUser{cell.TaskName(spec.JobName(), p.Index), !mount.ReadOnly})
			}
		}
	}
	slices.SortFunc(users, func(a, b VolumeUser) int { return strings.Compare(a.Task, b.Task) })
	return slices.Compact(users)
}

// claimVolumes binds to a new placement's machine those of its volumes that exist nowhere.
func (tx *Tx) claimVolumes(p *cell.Placement, spec *cell.JobSpec) {
	for _, mount := range spec.Volumes {
		if mount.Volume == "" {
			continue
		}
		name := spec.VolumeOf(mount, p.Index)
		if tx.volumes[name][p.Machine] == nil {
			tx.put(volumeRecord(&cell.Volume{Name: name, Machine: p.Machine, CreatedMs: tx.now}))
		}
		if tx.volumes[name][p.Machine].State == cell.Volume_ORDERED {
			p.NewVolumes = append(p.NewVolumes, mount.Volume)
		}
	}
}

// releaseVolumes frees a task to go elsewhere if, by its borglet's word, it never ran. Its version must still be in the cell.
func (tx *Tx) releaseVolumes(ended *cell.Placement) {
	if ended.Progress.StartedMs != 0 || ended.Progress.Exit.GetCause() == cell.Exit_LOST {
		return
	}
	for _, name := range ended.NewVolumes {
		v := tx.volumes[tx.VersionOf(ended).Spec.VolumeOf(&cell.Mount{Volume: name}, ended.Index)][ended.Machine]
		if v != nil && v.State == cell.Volume_ORDERED && len(tx.UsersOf(v)) == 0 {
			tx.remove(volumeRecord(v))
		}
	}
}

// takeStock brings the records of a machine's volumes into line with what it says that it has.
func (tx *Tx) takeStock(m *Machine) {
	present := map[string]bool{}
	for _, name := range m.Info.Volumes {
		present[name] = true
		switch v := tx.volumesOn[m.Name][name]; {
		case v == nil:
			v = &cell.Volume{Name: name, Machine: m.Name, State: cell.Volume_MADE, CreatedMs: tx.now}
			tx.put(volumeRecord(v))
			if copies := tx.CopiesOf(name); len(copies) > 1 {
				tx.logVolume(v, "was found, and %s: no task starts with it until only one is left", whereCopiesAre(copies))
			} else {
				tx.logVolume(v, "was found")
			}
		case v.State == cell.Volume_ORDERED:
			tx.setVolumeState(v, cell.Volume_MADE, "was made")
		case v.State == cell.Volume_MISSING:
			tx.setVolumeState(v, cell.Volume_MADE, "is back")
		}
	}
	for _, v := range sortedValues(tx.volumesOn[m.Name]) {
		switch {
		case present[v.Name]:
		case v.State == cell.Volume_MADE:
			tx.setVolumeState(v, cell.Volume_MISSING, "is missing from its machine's disk")
		case v.State == cell.Volume_DELETING:
			tx.remove(volumeRecord(v))
			tx.logVolume(v, "was deleted")
		}
	}
}

// strandVolumes is for a machine that is being forgotten.
func (tx *Tx) strandVolumes(m *Machine) {
	for _, v := range sortedValues(tx.volumesOn[m.Name]) {
		if v.State == cell.Volume_DELETING {
			tx.remove(volumeRecord(v))
		} else {
			tx.logVolume(v, "is stranded: its tasks wait until its machine joins again, or it is deleted")
		}
	}
}

// reprieveVolumes is for a restore. Since the backup, a volume of the same name may have been made and filled.
func (tx *Tx) reprieveVolumes() {
	for _, v := range tx.Volumes() {
		if v.State == cell.Volume_DELETING {
			tx.setVolumeState(v, cell.Volume_MADE, "was being deleted at the time of the backup, and is now kept")
		}
	}
}

// DeleteVolumes deletes copies that no task has, and fails if any of them is in use.
func (tx *Tx) DeleteVolumes(copies []*cell.Volume) error {
	for _, v := range copies {
		if err := tx.MayActFor(tx.actor, cell.OwnerOf(v.Name)); err != nil {
			return err
		}
		switch users := tx.UsersOf(v); {
		case len(users) > 0:
			return status.Errorf(codes.FailedPrecondition, "%s is in use by %s: take its job down, and wait for the task to stop", v.Name, users[0].Task)
		case v.State == cell.Volume_DELETING:
		case v.State == cell.Volume_MADE && tx.machines[v.Machine] != nil:
			tx.setVolumeState(v, cell.Volume_DELETING, "is to be deleted")
		default:
			tx.remove(volumeRecord(v))
			tx.logVolume(v, "was given up")
		}
	}
	return nil
}

// checkWriters refuses a second service that writes a volume. It could take the volume whenever the first restarted.
func (c *Cell) checkWriters(specs []*cell.JobSpec) error {
	for _, spec := range specs {
		for _, mount := range spec.Volumes {
			if mount.Volume == "" || mount.ReadOnly || spec.Kind != cell.JobSpec_SERVICE {
				continue
			}
			writes := func(other *cell.Mount) bool { return other.Volume == mount.Volume && !other.ReadOnly }
			for _, job := range c.liveJobs(c.volumeUsers[spec.Owner+"/"+mount.Volume]) {
				if job.Name != spec.JobName() && job.Active() && !job.IsBatch() && slices.ContainsFunc(job.Spec.Volumes, writes) {
					return status.Errorf(codes.FailedPrecondition, "%s and %s would both write the volume %s: take one down, or give it volume(%[3]q, read_only = True)",
						spec.JobName(), job.Name, mount.Volume)
				}
			}
		}
	}
	return nil
}

func (tx *Tx) setVolumeState(v *cell.Volume, state cell.Volume_State, happened string) {
	changed := proto.CloneOf(v)
	changed.State = state
	tx.put(volumeRecord(changed))
	tx.logVolume(v, "%s", happened)
}

func (tx *Tx) logVolume(v *cell.Volume, format string, args ...any) {
	tx.log(&cell.Event{Kind: "volume", Owner: cell.OwnerOf(v.Name), Machine: v.Machine, Message: v.Name + " " + fmt.Sprintf(format, args...)})
}

func whereCopiesAre(copies []*cell.Volume) string {
	var machines []string
	for _, v := range copies {
		machines = append(machines, v.Machine)
	}
	return "has copies on " + strings.Join(machines, " and ")
}

func volumeRecord(v *cell.Volume) *Record { return &Record{Kind: &Record_Volume{v}} }

func (c *Cell) setVolume(v *cell.Volume, keep bool) *cell.Volume {
	swapNested(&c.volumesOn, v.Machine, v.Name, v, keep)
	return swapNested(&c.volumes, v.Name, v.Machine, v, keep)
}
