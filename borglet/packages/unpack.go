package packages

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"borgcell/borglet/disk"
	"borgcell/cell"
)

var errTooLarge = fmt.Errorf("it is larger than %s, or has more than %d entries", cell.FormatSize(cell.MaxUnpackedSize), cell.MaxUnpackedEntries)

// unpack makes the folder dir and fills it from an archive whose entries all lie at or below name.
func unpack(ctx context.Context, archive io.Reader, dir, name string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return Unusable(unpackAll(ctx, archive, root, name))
}

func unpackAll(ctx context.Context, archive io.Reader, root *os.Root, name string) error {
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	entries := tar.NewReader(unzipped)
	for count, room := 0, cell.MaxUnpackedSize; ctx.Err() == nil; count++ {
		header, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF) && count == 0:
			return errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case header.Size > room || count == cell.MaxUnpackedEntries:
			return errTooLarge
		}
		room -= max(header.Size, 0)
		if err := unpackEntry(root, name, header, entries); err != nil {
			return fmt.Errorf("entry %q: %w", header.Name, err)
		}
	}
	return ctx.Err()
}

// unpackEntry lets a symbolic link point anywhere, since only the task will
// follow it, with its own rights. The root keeps later entries from doing so.
func unpackEntry(root *os.Root, name string, header *tar.Header, contents io.Reader) error {
	target := path.Clean(header.Name)
	if target != name && !strings.HasPrefix(target, name+"/") {
		return fmt.Errorf("it lies outside %q", name)
	}
	if err := disk.Admit(root.Name(), header.Size); err != nil {
		return err
	}
	if err := root.MkdirAll(path.Dir(target), 0o755); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(target, 0o755)
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, target)
	case tar.TypeReg:
		return createFile(root, target, contents, header.Mode&0o111 != 0, Caller)
	}
	return errors.New("it is not a file, a folder or a symbolic link")
}

// createFile never writes to a file that exists, which might be a hard link into the cache.
func createFile(root *os.Root, name string, contents io.Reader, executable bool, user User) error {
	mode := fs.FileMode(0o644)
	if executable {
		mode = 0o755
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	return errors.Join(err, file.Chmod(mode), file.Chown(user.UID, user.GID), file.Close())
}
