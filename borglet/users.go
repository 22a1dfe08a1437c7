package borglet

import (
	"io/fs"
	"os"
	"slices"
	"syscall"

	"borgcell/borglet/packages"
	"borgcell/cell/api"
)

// groupsOf returns the group of a launch's user, and then any others.
func groupsOf(launch *api.Launch) []uint32 {
	if len(launch.Gids) > 0 {
		return launch.Gids
	}
	return []uint32{launch.Uid}
}

func sameUser(a, b *api.Launch) bool { return a.Uid == b.Uid && slices.Equal(a.Gids, b.Gids) }

// privileged also catches -1, which to the kernel means no change.
func privileged(id uint32) bool { return int32(id) <= 0 }

// userOf returns whom a launch's files are to belong to.
func (h host) userOf(launch *api.Launch) packages.User {
	if !h.root {
		return packages.Caller
	}
	return packages.User{UID: int(launch.Uid), GID: int(groupsOf(launch)[0])}
}

// handOver gives a folder that has been in use to the user that its owner is now mapped to.
func handOver(dir string, user packages.User) error {
	info, err := os.Lstat(dir)
	if err != nil || user == packages.Caller {
		return nil // The keeper reports a missing folder.
	}
	earlier := info.Sys().(*syscall.Stat_t).Uid
	if int(earlier) == user.UID {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	err = fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, _ error) error {
		// What is shared with the package cache stays root's.
		if info, err := root.Lstat(name); err == nil && name != "." && info.Sys().(*syscall.Stat_t).Uid == earlier {
			return root.Lchown(name, user.UID, user.GID)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return os.Chown(dir, user.UID, user.GID) // Last, so that a hand-over that is cut short is done again.
}
