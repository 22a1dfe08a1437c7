package cell

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

const maxMounts = 16

// Writes reports whether the job's tasks can change a volume or a host path.
func (s *JobSpec) Writes() bool {
	return slices.ContainsFunc(s.GetVolumes(), func(m *Mount) bool { return !m.GetReadOnly() })
}

// NamesVolumes reports whether the job has a volume that is not a host path.
func (s *JobSpec) NamesVolumes() bool {
	return slices.ContainsFunc(s.GetVolumes(), func(m *Mount) bool { return m.GetVolume() != "" })
}

// Anchored reports whether the job's tasks have data on their machines, and so are never moved.
func (s *JobSpec) Anchored() bool { return !s.EveryMachine && (s.Writes() || s.NamesVolumes()) }

// VolumeOf returns the full name of the volume that a mount gives to one of the job's tasks.
func (s *JobSpec) VolumeOf(mount *Mount, index uint32) string {
	return TaskName(s.Owner+"/"+mount.Volume, index)
}

// WritesHostPath reports whether the mount is a folder of the machine that tasks can change.
func (m *Mount) WritesHostPath() bool { return m.HostPath != "" && !m.ReadOnly }

// CheckVolumeName checks owner/name/index.
func CheckVolumeName(text string) error {
	if name, err := ParseName(text, ""); err != nil || name.Owner == "" || !name.IsTask || TaskName(name.JobName(), name.Index) != text {
		return fmt.Errorf("%s is not the full name of a volume", quote(text))
	}
	return nil
}

// CheckHostPath checks the path of a folder of a machine.
func CheckHostPath(text string) error {
	if inside, absolute := strings.CutPrefix(text, "/"); !absolute || inside != "" && !isLocalPath(inside) {
		return fmt.Errorf(`%s is not an absolute path in its plain form, such as %s`, quote(text), quote(path.Join("/", text)))
	}
	return nil
}

// Allows reports whether jobs may name a host path on the machine, going by its text. The borglet also follows links.
func (info *MachineInfo) Allows(hostPath string) bool {
	return slices.ContainsFunc(info.GetAllowedPaths(), func(dir string) bool { return PathWithin(hostPath, dir) })
}

func (v *validator) volumes() {
	s := v.spec
	if !v.atMost("volumes", len(s.Volumes), maxMounts) {
		return
	}
	for i, mount := range s.Volumes {
		at, name, hostPath := mount.GetPath(), mount.GetVolume(), mount.GetHostPath()
		switch nameErr, pathErr := CheckLabel(name), CheckHostPath(hostPath); {
		case (name == "") == (hostPath == ""):
			v.fail("volumes", at, "%s needs either a volume's name or a host path", quote(at))
		case name != "" && nameErr != nil:
			v.fail("volumes", at, "name a volume of the job's own owner, without the owner: %v", nameErr)
		case hostPath != "" && pathErr != nil:
			v.fail("volumes", at, "%v", pathErr)
		case slices.ContainsFunc(s.Volumes[:i], func(other *Mount) bool { return other.GetVolume() == name && other.GetHostPath() == hostPath }):
			v.fail("volumes", at, "%s is listed twice", quote(name+hostPath))
		case s.Image != nil && strings.HasPrefix(at, "/"):
			v.containerPath(at)
		case path.IsAbs(at) && s.Image == nil:
			v.fail("volumes", at, "only a job with an image can have a volume at an absolute path: write %s, which is in the task's folder", quote(path.Base(at)))
		default:
			v.link("volumes", at, at)
		}
	}
	v.forbid("a job in an alloc has no volumes, since its alloc may move: use BORG_ALLOC_DIR, or run it outside", use{"volumes", len(s.Volumes) > 0 && s.Alloc != ""})
	v.forbid("a gang is placed all at once, and so can have only host paths with read_only = True", use{"volumes", s.Gang && s.Anchored()})
}
