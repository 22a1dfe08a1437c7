package operate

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
	"path/filepath"
	"slices"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
)

// copier unpacks one task's archive after another, each only once it is whole.
type copier struct {
	*Session
	// part is what is wanted of each, or "." for all.
	part, destination string
	// byIndex gives each task a folder of its own.
	byIndex      bool
	tasks, files int
	bytes        int64
}

// Copy fetches the outputs of a job or a task, or if part is not empty one file or folder. The destination "-" is standard output.
func (s *Session) Copy(ctx context.Context, name cell.Name, part, destination string) error {
	job, err := s.Job(ctx, name.JobName())
	if err != nil {
		return err
	}
	if job.Cron != nil {
		if job, err = s.latestGoodRun(ctx, job); err != nil {
			return err
		}
	}
	spool, err := os.CreateTemp("", "borgcfg-cp-")
	if err != nil {
		return err
	}
	defer os.Remove(spool.Name())
	defer spool.Close()
	c := &copier{Session: s, part: cmp.Or(part, "."), destination: destination, byIndex: !name.IsTask && job.Replicas > 1}
	request := &api.CopyRequest{Name: job.Name, Path: part}
	if name.IsTask {
		request.Name = cell.TaskName(job.Name, name.Index)
	}
	err = s.persist(ctx, func() error {
		var size int64
		return receive(ctx, s, s.Master.Copy, request, func(piece *api.CopyData) error {
			n, err := spool.WriteAt(piece.Data, size)
			if size += int64(n); err == nil && piece.Last {
				err = c.unpack(io.NewSectionReader(spool, 0, size), piece.Index)
				request.FromIndex, size = piece.Index+1, 0
			}
			if c.byIndex && destination != "-" {
				s.Console.Progress(fmt.Sprintf("Copying %s: %d of %d tasks", job.Name, c.tasks, job.Replicas), int64(c.tasks), int64(job.Replicas))
			}
			return err
		})
	})
	switch s.Console.EndProgress(); {
	case err != nil:
		return err
	case c.tasks == 0:
		return fmt.Errorf("there is no %q among the outputs of %s", c.part, request.Name)
	case destination != "-":
		s.Console.Say("Copied %s (%s) of %s to %s.", cell.Count(c.files, "file"), cell.FormatSize(c.bytes), cell.Count(c.tasks, "task"), destination)
	}
	if succeeded := job.Tasks.GetSucceeded(); c.byIndex && succeeded < job.Replicas {
		s.Console.Say("Only %d of the %d tasks of %s had succeeded.", succeeded, job.Replicas, job.Name)
	}
	return nil
}

// latestGoodRun passes over the runs of a cron job that have failed or are still going, whose outputs are not whole.
func (s *Session) latestGoodRun(ctx context.Context, job *api.JobStatus) (*api.JobStatus, error) {
	for _, firing := range slices.Backward(job.Cron.Recent) {
		if firing.Run != "" && firing.Result == "succeeded" {
			s.Console.Say("The latest run of %s that succeeded is %s.", job.Name, firing.Run)
			return s.Job(ctx, firing.Run)
		}
	}
	return nil, fmt.Errorf("%s is a cron job, and no recent run of it has succeeded: name one of those that `borgcfg status %[1]s` lists", job.Name)
}

// target returns a folder, and the name in it that the part of a task is to have. As with cp, a folder that exists is copied into.
func (c *copier) target(index uint32) (dir, name string) {
	info, err := os.Stat(c.destination)
	switch base := path.Base(c.part); {
	case c.byIndex:
		return c.destination, path.Join(fmt.Sprint(index), base)
	case c.part == "." || err == nil && info.IsDir() || os.IsPathSeparator(c.destination[len(c.destination)-1]):
		return c.destination, base
	}
	return filepath.Dir(c.destination), filepath.Base(c.destination)
}

func (c *copier) unpack(archive io.Reader, index uint32) error {
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	dir, name := c.target(index)
	wanted, found := path.Join(cell.OutputsRoot, c.part), false
	for entries := tar.NewReader(unzipped); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		entry := path.Clean(header.Name)
		if !cell.Within(entry, wanted) {
			continue
		}
		if !found {
			found, c.tasks = true, c.tasks+1
		}
		switch to := path.Join(name, strings.TrimPrefix(entry, wanted)); {
		case c.destination == "-":
			_, err = io.Copy(c.Console.Out, entries)
		case header.Typeflag == tar.TypeReg && entry == wanted && dir != c.destination:
			// The user named this very file, so it may be a link to anywhere, as /dev/stdout is.
			if err = os.MkdirAll(dir, 0o777); err == nil {
				err = c.writeFile(os.OpenFile, c.destination, header, entries)
			}
		default:
			if err = c.write(dir, to, header, entries); err != nil {
				err = fmt.Errorf("cannot write %q: %w", filepath.Join(dir, to), err)
			}
		}
		if err != nil {
			return err
		}
	}
}

// write makes nothing but files and folders, and none outside dir.
func (c *copier) write(dir, name string, header *tar.Header, contents io.Reader) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if header.Typeflag == tar.TypeDir {
		return root.MkdirAll(name, 0o777)
	} else if header.Typeflag != tar.TypeReg {
		return fmt.Errorf("%q is neither a file nor a folder", header.Name)
	} else if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	return c.writeFile(root.OpenFile, name, header, contents)
}

func (c *copier) writeFile(open func(string, int, fs.FileMode) (*os.File, error), name string, header *tar.Header, contents io.Reader) error {
	file, err := open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666|fs.FileMode(header.Mode)&0o111)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	c.files, c.bytes = c.files+1, c.bytes+header.Size
	return errors.Join(err, file.Close())
}
