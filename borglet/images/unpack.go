package images

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"borgcell/borglet/disk"
	"borgcell/borglet/packages"
	"borgcell/cell"
	"borgcell/cell/imagetar"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	// entrySize is what any entry is taken to cost beside its contents, so that a flood of empty ones counts.
	entrySize = 4 * cell.KiB
)

// budget is what one image may still take of the disk. Its layers are unpacked side by side.
type budget struct {
	limit int64
	spent atomic.Int64
}

func (b *budget) spend(size int64) error {
	if size > b.limit || b.spent.Add(size) > b.limit {
		return fmt.Errorf("unpacked, it is larger than the machine's --image-cache of %s", cell.FormatSize(b.limit))
	}
	return nil
}

// unpacker turns a tar into a folder that overlayfs takes as a layer. All that it does goes through root, which nothing can lead out of.
type unpacker struct {
	root   *os.Root
	user   packages.User
	budget *budget
	size   int64
	// folders are known to exist.
	folders map[string]bool
}

// unpack makes dir, and returns what it takes of the disk. Everything in it belongs to user, so
// that a task can change its image's files as root could. No device, setuid bit or attribute is kept.
func unpack(ctx context.Context, archive io.Reader, dir string, user packages.User, b *budget) (size int64, err error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return 0, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	u := &unpacker{root: root, user: user, budget: b, folders: map[string]bool{}}
	for entries := tar.NewReader(archive); ctx.Err() == nil; {
		header, err := entries.Next()
		if err == io.EOF {
			return u.size, nil
		} else if err != nil {
			return 0, err
		}
		if err := u.add(header, entries); err != nil {
			return 0, fmt.Errorf("entry %.200q: %w", header.Name, plainly(err))
		}
	}
	return 0, ctx.Err()
}

// plainly drops the system call and the machine's paths from an error.
func plainly(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	} else if failure, ok := errors.AsType[*os.LinkError](err); ok {
		err = failure.Err
	}
	if err.Error() == "path escapes from parent" { // Package os does not export it.
		return imagetar.ErrOutside
	}
	return err
}

func (u *unpacker) spend(size int64) error {
	if err := u.budget.spend(size); err != nil {
		return err
	}
	u.size += size
	return disk.Admit(u.root.Name(), size)
}

func (u *unpacker) add(header *tar.Header, contents io.Reader) error {
	name, err := imagetar.Inside(header.Name)
	if err == nil {
		err = u.spend(entrySize)
	}
	if err != nil || name == "." || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	if err := u.makeParent(path.Dir(name)); err != nil {
		return err
	}
	if strings.HasPrefix(path.Base(name), whiteoutPrefix) {
		return u.whiteOut(name)
	}
	mode := fs.FileMode(header.Mode).Perm()
	if header.Typeflag == tar.TypeDir {
		return u.makeFolder(name, mode)
	}
	if _, err := u.root.Lstat(name); err == nil { // The later entry counts.
		clear(u.folders)
		if err := u.root.RemoveAll(name); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.makeFile(name, mode, header, contents)
	case tar.TypeLink:
		return u.makeHardLink(name, header.Linkname)
	case tar.TypeSymlink: // It may point anywhere, since only the task will follow it, inside its container.
		if err := u.root.Symlink(header.Linkname, name); err != nil {
			return err
		}
		return u.root.Lchown(name, u.user.UID, u.user.GID)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo: // Base images often have some. The runtime makes /dev.
		return nil
	}
	return fmt.Errorf("its type %q is not known", header.Typeflag)
}

func (u *unpacker) makeParent(name string) error {
	if name == "." || u.folders[name] {
		return nil
	}
	if err := u.makeParent(path.Dir(name)); err != nil {
		return err
	}
	if info, err := u.root.Stat(name); err == nil && info.IsDir() { // It may be a link to a folder of this layer.
		return nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := u.spend(entrySize); err != nil {
		return err
	}
	return u.makeFolder(name, 0o755)
}

func (u *unpacker) makeFolder(name string, mode fs.FileMode) (err error) {
	switch info, absent := u.root.Lstat(name); {
	case absent != nil:
		err = u.root.Mkdir(name, 0o700)
	case !info.IsDir(): // A whiteout, most likely: what lower layers have there stays hidden.
		clear(u.folders)
		if err = errors.Join(u.root.Remove(name), u.root.Mkdir(name, 0o700)); err == nil {
			err = u.atFolder(name, makeOpaque)
		}
	}
	if err != nil {
		return err
	}
	u.folders[name] = true
	return u.atFolder(name, func(fd int) error {
		return errors.Join(unix.Fchown(fd, u.user.UID, u.user.GID), unix.Fchmod(fd, uint32(mode|0o700)))
	})
}

func (u *unpacker) makeFile(name string, mode fs.FileMode, header *tar.Header, contents io.Reader) error {
	if err := u.spend(header.Size); err != nil {
		return err
	}
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, contents); err != nil {
		return err
	}
	// Python, for one, compiles again what is not as old as it remembers.
	return errors.Join(file.Chown(u.user.UID, u.user.GID), file.Chmod(mode|0o400), u.root.Chtimes(name, time.Time{}, header.ModTime))
}

func (u *unpacker) makeHardLink(name, target string) error {
	target, err := imagetar.Inside(target)
	if err != nil {
		return err
	}
	if info, err := u.root.Lstat(target); err == nil && info.IsDir() { // The kernel's refusal would pass for a fault of the machine.
		return errors.New("it is a hard link to a folder")
	}
	return u.root.Link(target, name)
}

// whiteOut hides something that lower layers have, and never what this one has.
func (u *unpacker) whiteOut(marker string) error {
	folder, hidden := path.Dir(marker), strings.TrimPrefix(path.Base(marker), whiteoutPrefix)
	if path.Base(marker) == opaqueMarker {
		return u.atFolder(folder, makeOpaque)
	} else if hidden == "" || hidden == "." || hidden == ".." {
		return imagetar.ErrOutside
	}
	switch info, absent := u.root.Lstat(path.Join(folder, hidden)); {
	case absent != nil:
		return u.atFolder(folder, func(fd int) error { return makeWhiteout(fd, hidden) })
	case info.IsDir():
		return u.atFolder(path.Join(folder, hidden), makeOpaque)
	}
	return nil
}

func (u *unpacker) atFolder(name string, act func(fd int) error) error {
	folder, err := u.root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	return act(int(folder.Fd()))
}

const opaqueAttribute = "trusted.overlay.opaque"

func makeOpaque(folder int) error { return unix.Fsetxattr(folder, opaqueAttribute, []byte("y"), 0) }
