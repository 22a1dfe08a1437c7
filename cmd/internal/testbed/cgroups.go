//go:build linux

package testbed

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"borgcell/borglet/isolate"
)

// Sweep removes what killed borglets leave outside their folders, which lie under dir: keepers, tasks and cgroups.
func Sweep(dir string) error {
	killErr := killOffspring(dir)
	trees, err := CgroupTrees(dir)
	for _, top := range trees {
		err = errors.Join(err, removeTree(top))
	}
	return errors.Join(killErr, err)
}

// CgroupTrees returns the top cgroup of each borglet whose folder lies under dir, if it still exists.
func CgroupTrees(dir string) (trees []isolate.Cgroup, err error) {
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, unreadable error) error {
		if unreadable == nil && entry.IsDir() {
			var top isolate.Cgroup
			if text, err := os.ReadFile(filepath.Join(path, "cgroup.json")); err == nil && json.Unmarshal(text, &top) == nil {
				if top.Exists() {
					trees = append(trees, top)
				}
				return filepath.SkipDir // Below are tasks' own files.
			}
		}
		return nil
	})
	return trees, err
}

// removeTree repeats because a cgroup is busy for a moment after its last process has died.
func removeTree(top isolate.Cgroup) error {
	for deadline := time.Now().Add(killPatience); top.Exists(); time.Sleep(5 * time.Millisecond) {
		tree, err := isolate.Hold(top)
		if err == nil {
			tree.Release() // The last holder removes it.
		}
		if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("the cgroup %s cannot be removed", top.Path), err)
		}
	}
	return nil
}
