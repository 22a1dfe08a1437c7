package isolate

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/prometheus/procfs"
)

// Site is the cgroup that holds a borglet's tree and its keeper, as a path from the root of each hierarchy.
// One apart from the borglet's own lets a service manager end the borglet, and start it again, around its tasks.
type Site string

// Here is the cgroup that this process was started in.
const Here Site = ""

// hierarchy is where a site lies in one hierarchy. Its dir is empty if no mount shows that.
type hierarchy struct {
	procfs.Cgroup
	dir string
}

func (s Site) hierarchies() ([]hierarchy, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	memberships, err := self.Cgroups()
	if err != nil {
		return nil, err
	}
	mounts, err := self.MountInfo()
	if err != nil {
		return nil, err
	}
	var found []hierarchy
	for _, membership := range memberships {
		if s != Here {
			membership.Path = string(s)
		}
		found = append(found, hierarchy{membership, folderOf(membership, mounts)})
	}
	// On v1, whoever made the site may have done so for only some controllers.
	return slices.DeleteFunc(found, func(h hierarchy) bool { return s != Here && !isCgroup(h.dir) }), nil
}

func isCgroup(dir string) bool {
	_, err := os.Stat(dir + "/cgroup.procs")
	return dir != "" && err == nil
}

// Check fails for a site that does not exist.
func (s Site) Check() error {
	if s == Here {
		return nil
	}
	found, err := s.hierarchies()
	if err == nil && len(found) == 0 {
		return fmt.Errorf("there is no cgroup %s: make it, or start the unit that it belongs to", s)
	}
	return err
}

// Admit moves a process to the site.
func (s Site) Admit(pid int) error {
	if s == Here {
		return nil
	}
	found, err := s.hierarchies()
	for _, h := range found {
		if leaf := h.dir + "/" + leafName; isCgroup(leaf) {
			h.dir = leaf
		}
		err = errors.Join(err, writeNumber(h.dir, "cgroup.procs", int64(pid)))
	}
	return errors.Join(err, s.Check())
}
