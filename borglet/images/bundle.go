package images

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"borgcell/borglet/keeper"
	"borgcell/borglet/packages"
	"borgcell/cell"
)

const maxAccountsSize = cell.MiB

// hostFiles are shown to every container, since it has the machine's network.
var hostFiles = []string{"/etc/hosts", "/etc/resolv.conf"}

// Bundle makes a clean file system for a placement's next launch. It takes over the image, until Discard.
func (s *Store) Bundle(id uint64, image *Image, owner string, user packages.User) (*keeper.Container, error) {
	if err := s.Discard(id); err != nil {
		image.Release()
		return nil, err
	}
	s.mu.Lock()
	s.bundles[id] = image
	s.mu.Unlock()
	c := &keeper.Container{Bundle: s.bundleDir(id), Layers: len(image.layers), StopSignal: image.stopSignal()}
	err := os.Mkdir(c.Bundle, 0o700)
	for i, layer := range image.layers {
		err = cmp.Or(err, os.Symlink(filepath.Join(layer.Dir, layerDir), filepath.Join(c.Bundle, strconv.Itoa(i))))
	}
	// These cover whatever the image has there, so no link of its own can mislead the runtime, which is root.
	files := map[string]string{
		"/etc/passwd": fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", owner, user.UID, user.GID, image.home()) + image.readFile("etc/passwd"),
		"/etc/group":  fmt.Sprintf("%s:x:%d:\n", owner, user.GID) + image.readFile("etc/group"),
	}
	for _, name := range hostFiles {
		if _, absent := os.Stat(name); absent == nil {
			files[name], c.Binds = "", append(c.Binds, keeper.Bind{Source: name, Target: name, ReadOnly: true})
		}
	}
	give := func(path string, mode fs.FileMode) error {
		return errors.Join(os.Chown(path, user.UID, user.GID), os.Chmod(path, mode))
	}
	for _, name := range []string{"/", "/dev", "/etc", "/proc", "/sys", "/tmp", keeper.TaskDir} {
		path := filepath.Join(s.Written(id), name)
		err = cmp.Or(err, os.Mkdir(path, 0o700), give(path, 0o755))
	}
	for name, contents := range files {
		path := filepath.Join(s.Written(id), name)
		err = cmp.Or(err, os.WriteFile(path, []byte(contents), 0o600), give(path, 0o644))
	}
	return c, cmp.Or(err, give(filepath.Join(s.Written(id), "tmp"), fs.ModeSticky|0o777))
}

// Written returns the folder with all that a placement has changed in its image's file system.
func (s *Store) Written(id uint64) string { return filepath.Join(s.bundleDir(id), keeper.UpperDir) }

// readFile returns a small file from the topmost layer that says anything of it, or "".
func (i *Image) readFile(name string) string {
	for _, layer := range i.layers {
		if text, err := readRegular(filepath.Join(layer.Dir, layerDir), name); !errors.Is(err, fs.ErrNotExist) {
			return string(text)
		}
	}
	return ""
}

func readRegular(dir, name string) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := layout{root}.open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxAccountsSize))
}

// home is that of the user whom the image expects to be, since it may have put things there.
func (i *Image) home() string {
	const name, uid, home = 0, 2, 5
	user, _, _ := strings.Cut(cmp.Or(i.Config.User, "0"), ":")
	for line := range strings.Lines(i.readFile("etc/passwd")) {
		if fields := strings.Split(line, ":"); len(fields) > home+1 && (fields[name] == user || fields[uid] == user) && filepath.IsAbs(fields[home]) {
			return fields[home]
		}
	}
	return keeper.TaskDir
}
