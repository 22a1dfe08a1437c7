package jobfile

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"

	"github.com/klauspost/pgzip"

	"borgcell/cell"
)

// The digest depends on these two, and on nothing about the machine that packs.
const (
	compressionLevel = 2
	compressionBlock = 1 << 20
)

// Archive is a local file or folder as a package: a gzipped tar that is the
// same for the same contents. It is made again when needed, and never kept.
type Archive struct {
	// Name is what it is called in a task's folder.
	Name   string
	Digest string
	Size   int64
	path   string
	// notImage is what CheckImage has found, once checked.
	checked  bool
	notImage error
	// text is the contents of one that has no path.
	text string
}

// Pack reads the file or folder at path, to learn the digest of its archive.
func Pack(path string) (*Archive, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	archive := &Archive{Name: filepath.Base(absolute), path: path}
	if absolute == filepath.Dir(absolute) {
		return nil, fmt.Errorf("cannot pack %s: it is the whole file system", path)
	}
	if archive.Digest, archive.Size, err = archive.stream(io.Discard); err != nil {
		return nil, err
	}
	return archive, nil
}

// Package returns what a spec says of the archive.
func (a *Archive) Package() *cell.Package { return &cell.Package{Name: a.Name, Digest: a.Digest} }

// WriteTo writes the archive, and fails if the files are no longer what Pack read.
func (a *Archive) WriteTo(w io.Writer) (int64, error) {
	digest, size, err := a.stream(w)
	if err == nil && digest != a.Digest {
		err = fmt.Errorf("%s changed while it was being uploaded: try again", a.path)
	}
	return size, err
}

func (a *Archive) stream(w io.Writer) (digest string, size int64, err error) {
	hash := sha256.New()
	out := &boundedWriter{to: io.MultiWriter(hash, w)}
	compressor, err := pgzip.NewWriterLevel(out, compressionLevel)
	if err != nil {
		return "", 0, err
	}
	if err := compressor.SetConcurrency(compressionBlock, min(runtime.GOMAXPROCS(0), 16)+1); err != nil {
		return "", 0, err
	}
	entries := tar.NewWriter(compressor)
	if err = a.writeEntries(entries); err == nil {
		err = entries.Close()
	}
	if closeErr := compressor.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		return "", 0, fmt.Errorf("cannot pack %s: %w", a.path, err)
	}
	return hex.EncodeToString(hash.Sum(nil)), out.written, nil
}

func (a *Archive) writeEntries(entries *tar.Writer) error {
	if a.path == "" {
		if err := entries.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: a.Name, Size: int64(len(a.text)), Mode: 0o644}); err != nil {
			return err
		}
		_, err := io.WriteString(entries, a.text)
		return err
	}
	root, err := filepath.EvalSymlinks(a.path)
	if err != nil {
		return cause(err)
	}
	if err := checkUnpacked(root); err != nil {
		return err
	}
	buffer := make([]byte, 256<<10)
	return filepath.WalkDir(root, func(local string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		inside, err := filepath.Rel(root, local)
		if err != nil {
			return err
		}
		name := path.Join(a.Name, filepath.ToSlash(inside))
		switch {
		case entry.IsDir():
			return entries.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755})
		case entry.Type().IsRegular():
			return writeFile(entries, name, local, buffer)
		case entry.Type() == fs.ModeSymlink:
			target, err := linkTarget(root, inside)
			if err != nil {
				return err
			}
			return entries.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777})
		}
		return fmt.Errorf("%s is not a file, a folder or a symbolic link", local)
	})
}

// checkUnpacked refuses what no machine would unpack, before any of it is read.
func checkUnpacked(root string) error {
	var size, entries int64
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() { // Packing will meet the error again.
			size += info.Size()
		}
		if entries++; size > cell.MaxUnpackedSize || entries > cell.MaxUnpackedEntries {
			return fmt.Errorf("it is over the limit of %s, or %d files and folders", cell.FormatSize(cell.MaxUnpackedSize), cell.MaxUnpackedEntries)
		}
		return nil
	})
}

func writeFile(entries *tar.Writer, name, local string, buffer []byte) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: info.Size(), Mode: 0o644}
	// Windows cannot say which files are programs, so there any of them may be.
	if info.Mode()&0o111 != 0 || runtime.GOOS == "windows" {
		header.Mode = 0o755
	}
	if err := entries.WriteHeader(header); err != nil {
		return err
	}
	copied, err := io.CopyBuffer(entries, io.LimitReader(file, info.Size()), buffer)
	if err == nil && copied != info.Size() {
		err = fmt.Errorf("%s changed while it was being read", local)
	}
	return err
}

// linkTarget reads a link that must mean the same on a machine: it may not leave the package, even by way of other links.
func linkTarget(root, inside string) (string, error) {
	local := filepath.Join(root, inside)
	target, err := os.Readlink(local)
	if err != nil {
		return "", err
	}
	stays := !filepath.IsAbs(target) && filepath.IsLocal(filepath.Join(filepath.Dir(inside), target))
	if final, err := filepath.EvalSymlinks(local); stays && err == nil {
		relative, err := filepath.Rel(root, final)
		stays = err == nil && filepath.IsLocal(relative)
	}
	if !stays {
		return "", fmt.Errorf("the link %s points to %s: a link in a package must be relative and stay inside it", local, target)
	}
	return filepath.ToSlash(target), nil
}

type boundedWriter struct {
	to      io.Writer
	written int64
}

func (w *boundedWriter) Write(data []byte) (int, error) {
	if w.written += int64(len(data)); w.written > cell.MaxPackageSize {
		return 0, errors.New("compressed, it is over the limit of " + cell.FormatSize(cell.MaxPackageSize))
	}
	return w.to.Write(data)
}
