package imagetar

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// Check looks over a local archive or OCI layout for what every machine would refuse, so that no task is stopped for it.
// Machines do not rely on it: they check all this again, and the digests and the architecture too.
func Check(local string) error {
	local, err := filepath.EvalSymlinks(local)
	if err != nil {
		return err
	}
	described := false
	visit := func(name string, contents io.Reader) error {
		described = described || name == DockerManifest || name == OCIIndex
		// Any file that is a tar is a layer.
		if err := walk(contents, func(string, io.Reader) error { return nil }); errors.Is(err, ErrOutside) {
			return fmt.Errorf("layer %.200q: %w", name, err)
		}
		return nil
	}
	err = filepath.WalkDir(local, func(found string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := os.Open(found)
		if err != nil {
			return err
		}
		defer file.Close()
		if found == local {
			return walk(file, visit)
		}
		name, _ := filepath.Rel(local, found) // It is below it.
		return visit(filepath.ToSlash(name), file)
	})
	if err == nil && !described {
		return ErrNoImage
	}
	return err
}

// walk visits the entries of a tar, up to the first that leads outside.
func walk(stored io.Reader, visit func(name string, contents io.Reader) error) error {
	plain, err := Decompress(stored)
	if err != nil {
		return err
	}
	defer plain.Close()
	for entries, seen := tar.NewReader(plain), (exits{}); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("it is not a tar, or is cut short: %w", err)
		}
		name, err := seen.add(header)
		if err != nil {
			return fmt.Errorf("entry %.200q: %w", header.Name, err)
		}
		if err := visit(name, entries); err != nil {
			return err
		}
	}
}

// exits says which entries of a tar are symbolic links that point outside. Chains of links are left to machines.
type exits map[string]bool

func (e exits) add(header *tar.Header) (string, error) {
	name, err := e.inside(header.Name)
	if err != nil {
		return "", err
	}
	delete(e, name) // The later entry counts.
	switch header.Typeflag {
	case tar.TypeLink:
		_, err = e.inside(header.Linkname)
	case tar.TypeSymlink:
		e[name] = path.IsAbs(header.Linkname) || climbs(path.Join(path.Dir(name), header.Linkname))
	}
	return name, err
}

func (e exits) inside(name string) (string, error) {
	name, err := Inside(name)
	for dir := path.Dir(name); err == nil && dir != "."; dir = path.Dir(dir) {
		if e[dir] {
			return "", ErrOutside
		}
	}
	return name, err
}
