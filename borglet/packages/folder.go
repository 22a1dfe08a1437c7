package packages

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"borgcell/borglet/disk"
	"borgcell/cell"
)

// ShareAbove is the size past which a task with a user of its own gets a hard
// link to the cached file. That file is root's, so the task can replace it but
// not change it. Smaller files are cheap to copy, and are then the task's to edit.
const ShareAbove = cell.MiB

// Folder fills a task's working folder, which no task may be able to reach meanwhile.
type Folder struct {
	Root *os.Root
	// User is to own the contents. With Caller, nothing is shared with the cache.
	User
}

// User is a Unix user and its group.
type User struct{ UID, GID int }

// Caller leaves files with whoever makes them.
var Caller = User{-1, -1}

// Install puts a package in the folder.
func (f Folder) Install(tree *Tree) error { return f.InstallPart(tree, ".", tree.name) }

// InstallPart puts one file or folder of a package at a path in the folder.
func (f Folder) InstallPart(tree *Tree, part, at string) error {
	top := filepath.Join(tree.Dir, tree.name, part)
	if parent, err := filepath.EvalSymlinks(filepath.Dir(top)); part != "." && (err != nil || parent != filepath.Dir(top)) {
		return Unusable(errors.New("that part of it lies behind a link"))
	}
	if err := f.MakeDir(filepath.Dir(at)); err != nil {
		return Unusable(err)
	}
	return filepath.WalkDir(top, func(source string, item fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := at + strings.TrimPrefix(source, top)
		switch {
		case item.IsDir():
			err = f.MakeDir(name)
		case item.Type() == fs.ModeSymlink:
			err = f.installSymlink(source, name)
		default:
			err = f.installFile(source, name)
		}
		return Unusable(err)
	})
}

// WriteFile puts a file in the folder, in place of any that a package has there. A script is made executable.
func (f Folder) WriteFile(name, contents string) error {
	name = filepath.Clean(name)
	if err := f.MakeDir(filepath.Dir(name)); err != nil {
		return Unusable(err)
	}
	if err := f.Root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Unusable(err)
	}
	return Unusable(createFile(f.Root, name, strings.NewReader(contents), strings.HasPrefix(contents, "#!"), f.User))
}

// MakeDir makes a folder and any parents that it lacks.
func (f Folder) MakeDir(name string) error {
	if name == filepath.Dir(name) {
		return nil
	}
	err := f.Root.Mkdir(name, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		if err = f.MakeDir(filepath.Dir(name)); err == nil {
			err = f.Root.Mkdir(name, 0o755)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return f.Root.Lchown(name, f.UID, f.GID)
}

func (f Folder) installSymlink(source, name string) error {
	target, err := os.Readlink(source)
	if err != nil {
		return err
	}
	if err := f.Root.Symlink(target, name); err != nil {
		return err
	}
	return f.Root.Lchown(name, f.UID, f.GID)
}

func (f Folder) installFile(source, name string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if f.User != Caller && info.Size() > ShareAbove && f.link(source, name) == nil {
		return nil
	}
	if err := disk.Admit(f.Root.Name(), info.Size()); err != nil {
		return err
	}
	// From file to file this is copy_file_range, which shares blocks where the file system can.
	return createFile(f.Root, name, file, info.Mode()&0o111 != 0, f.User)
}

func (f Folder) link(source, name string) error {
	parent, err := f.Root.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer parent.Close()
	return unix.Linkat(unix.AT_FDCWD, source, int(parent.Fd()), filepath.Base(name), 0)
}
