package keeper

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// onHost runs f where the host's files are in sight. A spawning thread runs nothing but its own goroutine, so any other does.
func onHost(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

// showViews mounts folders in a namespace that only the launch has, even if it shares its /dev/shm. The thread must be in the launch's namespaces.
func showViews(views []View) error {
	if len(views) == 0 {
		return nil
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("making a mount namespace: %w", err)
	}
	defer unix.Umask(unix.Umask(0o022))
	for _, view := range views {
		if err := view.showAt(view.Path); err != nil {
			return err
		}
	}
	return nil
}

func (v View) showAt(path string) (err error) {
	var fd int
	onHost(func() { fd, err = v.detach() })
	if err == nil {
		err = os.MkdirAll(path, 0o711) // It is missing only from a folder of ours.
		if err == nil {
			err = attachAt(fd, path)
		}
		_ = unix.Close(fd)
	}
	if errors.Is(err, unix.ENOSYS) {
		return errors.New("volumes and secret files need Linux 5.12")
	} else if err != nil {
		return fmt.Errorf("mounting %s: %w", v.Path, err)
	}
	return nil
}

// openWithoutLinks fails if a link has taken the place of any part of a path since the borglet checked it.
func openWithoutLinks(path string) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// detach returns a copy of the folder's mounts that is in no namespace yet.
func (v View) detach() (int, error) {
	dir, err := openWithoutLinks(v.Path)
	if err != nil {
		return 0, err
	}
	defer unix.Close(dir)
	fd, err := unix.OpenTree(dir, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	if err != nil {
		return 0, err
	}
	attributes := &unix.MountAttr{Propagation: unix.MS_SLAVE}
	if v.ReadOnly {
		attributes.Attr_set = unix.MOUNT_ATTR_RDONLY
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attributes); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func attachAt(mounts int, path string) error {
	dir, err := openWithoutLinks(path)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return unix.MoveMount(mounts, "", dir, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}
