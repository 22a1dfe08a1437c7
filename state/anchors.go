package state

import (
	"fmt"
	"slices"
	"time"

	"borgcell/cell"
)

// Anchor is what a task's data says of where it may run. The zero Anchor leaves it free.
type Anchor struct {
	// Machine is the only one that will do, because it has Data: a phrase such as "its volume ann/db/0".
	Machine *Machine
	Data    string
	// Trouble is set if none will.
	*Trouble
}

// Trouble is why a volume cannot be used now.
type Trouble struct {
	// State is a stable word, Phrase has the volume as its subject, and Remedy is empty if waiting is all that it takes.
	State, Phrase, Remedy string
}

// TroubleWith returns nil for a copy of a volume that is sound.
func (c *Cell) TroubleWith(v *cell.Volume) *Trouble {
	const afresh = "or give up its data with `borgcfg volume delete %s`"
	switch copies := c.CopiesOf(v.Name); {
	case v.State == cell.Volume_DELETING:
		return &Trouble{State: "deleting", Phrase: "is being deleted from " + v.Machine}
	case len(copies) > 1:
		return &Trouble{"conflict", whereCopiesAre(copies), fmt.Sprintf("Keep one, and remove the rest with `borgcfg volume delete %s --machine MACHINE`", v.Name)}
	case c.machines[v.Machine] == nil:
		return &Trouble{"stranded", "is on " + v.Machine + ", which was forgotten", fmt.Sprintf("Have %s join again with its folder, "+afresh, v.Machine, v.Name)}
	case v.State == cell.Volume_MISSING:
		return &Trouble{"missing", "is missing from the disk of " + v.Machine, fmt.Sprintf("Put its folder back on %s, "+afresh, v.Machine, v.Name)}
	}
	return nil
}

// AnchorOf returns the anchor of a pending task. The schedulers, the committer and `why` all go by it.
func (c *Cell) AnchorOf(job *Job, index uint32) (anchor Anchor) {
	for _, mount := range job.Spec.Volumes {
		var next Anchor
		if mount.Volume != "" {
			next = c.volumeAnchor(job.Spec.VolumeOf(mount, index), mount.ReadOnly, cell.TaskName(job.Name, index))
		} else if home := c.machines[job.tasks[index].GetPast().GetHome()]; home != nil && !mount.ReadOnly && !job.Spec.EveryMachine && home.couldHost(job.Class) {
			next = Anchor{Machine: home, Data: "its host path " + mount.HostPath}
		}
		switch {
		case next.Trouble != nil:
			return next
		case anchor.Machine == nil:
			anchor = next
		case next.Machine != nil && next.Machine != anchor.Machine:
			phrase := fmt.Sprintf("is on %s, and %s is on %s", next.Machine.Name, anchor.Data, anchor.Machine.Name)
			return Anchor{Data: next.Data, Trouble: &Trouble{Phrase: phrase, Remedy: "Name only volumes that are on one machine"}}
		}
	}
	return anchor
}

// volumeAnchor lets a task's own predecessor be: at_most_once keeps those two apart.
func (c *Cell) volumeAnchor(name string, readOnly bool, task string) Anchor {
	anchor, copies := Anchor{Data: "its volume " + name}, c.CopiesOf(name)
	if len(copies) == 0 {
		copies = sortedValues(c.volumes[name]) // A new one waits until those being deleted have gone.
	}
	if len(copies) > 0 {
		anchor.Machine, anchor.Trouble = c.machines[copies[0].Machine], c.TroubleWith(copies[0])
	}
	switch {
	case anchor.Trouble != nil:
	case readOnly && (len(copies) == 0 || copies[0].State == cell.Volume_ORDERED):
		anchor.Trouble = &Trouble{Phrase: "does not exist yet, and the task only reads it", Remedy: "Run a job that writes it"}
	case !readOnly && len(copies) > 0:
		for _, user := range c.UsersOf(copies[0]) {
			if user.Writes && user.Task != task {
				anchor.Trouble = &Trouble{Phrase: "is being written by " + user.Task, Remedy: "Wait for that task to end, or take its job down"}
			}
		}
	}
	return anchor
}

func (a Anchor) permits(m *Machine) bool {
	return a.Trouble == nil && (a.Machine == nil || a.Machine == m)
}

// homeAfter returns the machine that the task of an ended placement must return to, if any. Its version must still be in the cell.
func (c *Cell) homeAfter(ended *cell.Placement) string {
	if spec := c.VersionOf(ended).Spec; ended.Progress.StartedMs != 0 && spec.Anchored() && slices.ContainsFunc(spec.Volumes, (*cell.Mount).WritesHostPath) {
		return ended.Machine
	}
	return ended.Past.GetHome()
}

// mountObjections is the part of objections for a class that has volumes.
func (m *Machine) mountObjections(class *Class, more more) bool {
	for _, mount := range class.Mounts {
		var cause Cause
		switch {
		case mount.Volume != "" && m.Info.Ephemeral:
			cause = Ephemeral
		case mount.HostPath != "" && !m.Info.Allows(mount.HostPath):
			cause = PathBarred
		}
		if cause != Fits && !more(Refusal{Cause: cause, Mount: mount}) {
			return false
		}
	}
	return true
}

// pathShortages is the part of shortages in which a written host path is like a fixed port.
func (m *Machine) pathShortages(class *Class, more more) bool {
	for _, mount := range class.Mounts {
		if mount.WritesHostPath() && m.writersOf(mount.HostPath) > 0 && !more(Refusal{Cause: PathWritten, Mount: mount}) {
			return false
		}
	}
	return true
}

// writesWith reports whether a task of the class and one of a spec would write in the same folder of a machine.
func (class *Class) writesWith(spec *cell.JobSpec) bool {
	return slices.ContainsFunc(class.Mounts, func(own *cell.Mount) bool {
		return own.WritesHostPath() && slices.ContainsFunc(spec.Volumes, func(other *cell.Mount) bool {
			return other.WritesHostPath() && cell.PathsOverlap(own.HostPath, other.HostPath)
		})
	})
}

// couldHost leaves out what is on the machine, and what is wrong with it for now.
func (m *Machine) couldHost(class *Class) bool {
	return m.objections(class, func(r Refusal) bool { return !slices.Contains([]Cause{OtherPool, Unmatched, PathBarred}, r.Cause) })
}

// writersOf counts the mounts through which tasks write at, above or below a host path.
func (m *Machine) writersOf(hostPath string) (writers int) {
	for path, count := range m.written {
		if cell.PathsOverlap(path, hostPath) {
			writers += count
		}
	}
	return writers
}

func (m *Machine) countWriters(spec *cell.JobSpec, sign int) {
	for _, mount := range spec.Volumes {
		if path := mount.HostPath; mount.WritesHostPath() {
			swap(&m.written, path, m.written[path]+sign, m.written[path]+sign > 0)
		}
	}
}

// mountsKey is part of a class's key.
func mountsKey(mounts []*cell.Mount) (key string) {
	for _, mount := range mounts {
		key += fmt.Sprintf(" %q %t", mount.HostPath, mount.ReadOnly)
	}
	return key
}

// AnchorObstacle says why the successor of a placement could not start where its data is, or returns "". To stop p then would only cost its service.
func (c *Cell) AnchorObstacle(p *cell.Placement, now time.Time) string {
	job, m := c.jobs[p.JobId], c.machines[p.Machine]
	if !job.Spec.Anchored() || !p.Serving() {
		return ""
	}
	anchor := c.AnchorOf(job, p.Index)
	switch stays := anchor.Machine == m || anchor.Machine == nil && c.homeAfter(p) == m.Name && m.couldHost(job.Class); {
	case anchor.Trouble != nil:
		return anchor.Data + " " + anchor.Phrase
	case stays && !c.FitsInPlaceOf(p, now):
		return "its data is on " + m.Name + ", which would not take its successor"
	}
	return ""
}

// Tied reports whether a placement, or one inside it, has data on its machine.
func (c *Cell) Tied(p *cell.Placement) bool {
	return c.jobs[p.JobId].Spec.Anchored() || slices.ContainsFunc(c.machines[p.Machine].TasksInside(p.Id), c.Tied)
}
