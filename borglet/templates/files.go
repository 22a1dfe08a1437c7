package templates

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"borgcell/borglet/packages"
	"borgcell/cell"
)

const (
	// settle is the least time between two rewrites, so that a burst of changes makes few reloads.
	settle = 250 * time.Millisecond
	// What fails is tried again, ever later.
	firstRetry, lastRetry = 500 * time.Millisecond, 30 * time.Second
)

// Files are the templated files of one launch.
type Files struct {
	Board *Board
	Spec  *cell.JobSpec
	// Expand fills in placeholders.
	Expand func(string) string
	// Dir is the task's folder, and User owns what is in it.
	Dir  string
	User packages.User
	// Record is a file out of the task's reach. It says which contents the task has been told of,
	// so that a borglet that restarts neither forgets a reload nor orders a needless one.
	Record string

	// written holds the digest of each file as this value last wrote it.
	written []string
	warning string
}

// Create writes the files before a launch. Until their lists have come it waits, or with
// existing leaves them as they are. Then Follow rewrites them, and tells the task.
func (f *Files) Create(ctx context.Context, existing bool) error {
	for {
		lists, changed := f.Board.read(f.Spec.ListedJobs())
		if lists != nil {
			if err := f.write(lists); err != nil {
				return err
			}
			return f.record(f.written)
		} else if existing {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Task is the running process that the files are for.
type Task struct {
	// Tell carries out what follows the rewrite of a template.
	Tell func(context.Context, *cell.Template) error
	// Note shows the user a problem, or with "" takes it back.
	Note func(string)
	// Adopted is set if an earlier borglet launched it, which may have died between a rewrite and its record.
	Adopted bool
}

// Follow rewrites the files as their lists change, until ctx ends.
func (f *Files) Follow(ctx context.Context, task Task) {
	jobs, told := f.Spec.ListedJobs(), make([]string, len(f.Spec.Templates))
	recorded, _ := os.ReadFile(f.Record) // Without one, the task is told again.
	copy(told, strings.Split(string(recorded), "\n"))
	if !task.Adopted {
		f.written = slices.Clone(told)
	}
	var done Lists
	for retry := firstRetry; ctx.Err() == nil; {
		lists, changed := f.Board.read(jobs)
		if lists == nil || done != nil && maps.EqualFunc(done, lists, same) {
			await(ctx, changed, nil)
			continue
		}
		if err := errors.Join(f.write(lists), f.tell(ctx, task, told)); err != nil {
			task.Note(strings.ReplaceAll(err.Error(), "\n", "; "))
			await(ctx, nil, time.After(settle))
			await(ctx, changed, time.After(retry-settle))
			done, retry = nil, min(2*retry, lastRetry)
			continue
		}
		task.Note(f.warning)
		done, retry = lists, firstRetry
		await(ctx, nil, time.After(settle))
	}
}

func await(ctx context.Context, changed <-chan struct{}, due <-chan time.Time) {
	select {
	case <-changed:
	case <-due:
	case <-ctx.Done():
	}
}

// write replaces the files whose contents differ. One that fails stays as it was, and does not hold up the others.
func (f *Files) write(lists Lists) (err error) {
	if f.warning = ""; f.written == nil {
		f.written = make([]string, len(f.Spec.Templates))
	}
	for i, t := range f.Spec.Templates {
		rendering, failure := t.Render(f.Spec.Owner, lists, f.Expand)
		sum := sha256.Sum256([]byte(rendering.Text))
		digest := hex.EncodeToString(sum[:])
		if failure == nil && digest != f.written[i] {
			failure = replace(f.Dir, t.Path, rendering.Text, f.User)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("the template %q could not be written: %w", t.Path, failure))
			continue
		}
		if f.written[i] = digest; rendering.Warning != "" {
			f.warning = cmp.Or(f.warning, fmt.Sprintf("the template %q lists nothing: %s", t.Path, rendering.Warning))
		}
	}
	return err
}

// tell acts on each file that the task has not been told of, and only once for those that ask for the same.
func (f *Files) tell(ctx context.Context, task Task, told []string) (err error) {
	outcomes, before := map[string]error{}, slices.Clone(told)
	for i, t := range f.Spec.Templates {
		if f.written[i] == "" || f.written[i] == told[i] {
			continue
		}
		action := fmt.Sprintf("%q %q %q", t.Signal, t.Shell, t.Argv)
		if _, tried := outcomes[action]; !tried {
			if outcomes[action] = task.Tell(ctx, t); outcomes[action] != nil {
				err = errors.Join(err, fmt.Errorf("after rewriting the template %q: %w", t.Path, outcomes[action]))
			}
		}
		// After a failure there is no knowing what the task has, even if the list goes back to what it was.
		if told[i] = ""; outcomes[action] == nil {
			told[i] = f.written[i]
		}
	}
	if !slices.Equal(told, before) {
		err = errors.Join(err, f.record(told))
	}
	return err
}

// record needs no fsync: what loses it also ends the task.
func (f *Files) record(digests []string) error {
	return os.WriteFile(f.Record, []byte(strings.Join(digests, "\n")), 0o600)
}
