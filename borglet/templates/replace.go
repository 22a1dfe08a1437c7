package templates

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"borgcell/borglet/packages"
)

// replace puts a file in a task's folder in one step. The task may be changing that folder meanwhile and the borglet
// may be root, so no link leads out of it, no existing file is opened, and only what is held open changes hands.
func replace(dir, name, text string, user packages.User) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := makeDir(root, path.Dir(name), user); err != nil {
		return err
	}
	// Hidden, from programs that read all the files of a folder.
	draft := path.Join(path.Dir(name), ".template-"+rand.Text())
	file, err := root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Chmod(mode), file.Chown(user.UID, user.GID), file.Close()); err == nil {
		err = root.Rename(draft, name)
	}
	if err != nil {
		_ = root.Remove(draft) // The first error is the one to tell.
	}
	if failure, ok := errors.AsType[*os.LinkError](err); ok { // The draft's name differs each time.
		return failure.Err
	}
	return err
}

func makeDir(root *os.Root, name string, user packages.User) error {
	if name == "." {
		return nil
	}
	if err := makeDir(root, path.Dir(name), user); err != nil {
		return err
	}
	if err := root.Mkdir(name, 0o755); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	made, err := root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	return errors.Join(made.Chown(user.UID, user.GID), made.Close())
}
