package packages

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"borgcell/cell"
)

const maxDepth = 100

// ErrAbsent ends a sentence about a path that Pack did not find.
var ErrAbsent = errors.New("does not exist")

// packer reads a folder that belongs to a task, which may be changing it meanwhile, with the borglet's rights.
type packer struct {
	ctx  context.Context
	root *os.Root
	// owner is the task's user.
	owner   uint32
	entries *tar.Writer
	room    int64
	count   int
	// above holds the folders that are being read, to which a link may lead back.
	above []fs.FileInfo
}

// Pack writes an archive of files and folders in a task's folder. It follows links only within
// that folder, so the archive has none, and nothing that the task could not have read.
func Pack(ctx context.Context, dir string, paths []string, to io.Writer) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	info, err := root.Stat(".")
	if err != nil {
		return err
	}
	zipped, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // It fails only for a level that is none.
	p := &packer{ctx: ctx, root: root, owner: ownerOf(info), entries: tar.NewWriter(zipped), room: cell.MaxUnpackedSize}
	for _, name := range paths {
		if err := p.add(name); err != nil {
			return err
		}
	}
	return cmp.Or(p.entries.Close(), zipped.Close())
}

func ownerOf(info fs.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }

func (p *packer) add(name string) error {
	if p.count++; p.count > cell.MaxUnpackedEntries {
		return errTooLarge
	} else if err := p.ctx.Err(); err != nil {
		return err
	}
	file, err := p.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // A FIFO would block.
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%q %w", name, ErrAbsent)
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("%q cannot be read: %w", name, errno)
	} else if err != nil {
		return fmt.Errorf("%q is a link that is absolute or leads out of the task's folder", name)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: path.Join(cell.OutputsRoot, name), Mode: 0o755}
	switch {
	case ownerOf(info) != p.owner && info.Mode()&0o004 == 0: // It may be a hard link.
		return fmt.Errorf("%q belongs to another user, and is not readable by all", name)
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		return p.addFolder(name, header, file, info)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%q is neither a file nor a folder", name)
	case info.Size() > p.room:
		return errTooLarge
	case info.Mode()&0o111 == 0:
		header.Mode = 0o644
	}
	header.Typeflag, header.Size, p.room = tar.TypeReg, info.Size(), p.room-info.Size()
	if err := p.entries.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(p.entries, file, info.Size()); errors.Is(err, io.EOF) {
		return fmt.Errorf("%q shrank while it was being read", name)
	}
	return err
}

func (p *packer) addFolder(name string, header *tar.Header, folder *os.File, info fs.FileInfo) error {
	if len(p.above) == maxDepth || slices.ContainsFunc(p.above, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
		return fmt.Errorf("%.200q is a link to a folder above it, or lies too deep", name)
	}
	p.above = append(p.above, info)
	defer func() { p.above = p.above[:len(p.above)-1] }()
	children, err := folder.Readdirnames(cell.MaxUnpackedEntries)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	slices.Sort(children)
	err = p.entries.WriteHeader(header)
	for i := 0; err == nil && i < len(children); i++ {
		err = p.add(path.Join(name, children[i]))
	}
	return err
}
