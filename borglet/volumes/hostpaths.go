package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"borgcell/cell"
)

// Allowance is the folders of the machine that jobs may name.
type Allowance struct {
	// Allowed are absolute, and may be links.
	Allowed []string
	// Private are the borglet's own, which no allowance opens. They have no links.
	Private []string
}

// Names returns each allowed folder as it was given, and as it really is.
func (a Allowance) Names() []string {
	names := slices.Concat(a.Allowed, a.trueFolders())
	slices.Sort(names)
	return slices.Compact(names)
}

func (a Allowance) trueFolders() (dirs []string) {
	for _, allowed := range a.Allowed {
		if dir, err := filepath.EvalSymlinks(allowed); err == nil {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// Resolve follows the links in a host path, and refuses it unless they end at a folder that is allowed.
// Its errors go to users, and so say nothing of what lies outside.
func (a Allowance) Resolve(hostPath string) (string, error) {
	refuse := func(why string) (string, error) { return "", fmt.Errorf("the host path %s %s", hostPath, why) }
	within := func(path string, dirs []string) bool {
		return slices.ContainsFunc(dirs, func(dir string) bool { return cell.PathWithin(path, dir) })
	}
	if !within(hostPath, a.Names()) {
		return refuse("is not allowed by its machine's --allow-path")
	}
	resolved, err := filepath.EvalSymlinks(hostPath)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return refuse("does not exist, and is never made for a task")
	case err != nil || !within(resolved, a.trueFolders()):
		return refuse("does not lead to a folder that its machine's --allow-path allows")
	case within(resolved, a.Private):
		return refuse("is the borglet's own")
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return refuse("is not a folder")
	}
	return resolved, nil
}
