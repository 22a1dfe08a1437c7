package borgmaster

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/backup"
	"borgcell/borgmaster/history"
	"borgcell/borgmaster/packages"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

const (
	defaultBackupInterval = time.Hour
	// backupRetry is the most that a master waits after it starts, or has failed, when a backup is due.
	backupRetry = time.Minute
	// Backups leave a tenth of their disk, within these bounds. The lower is more than headroom wants.
	leastLeftFree, mostLeftFree = 512 * cell.MiB, 4 * cell.GiB
)

// Backups says how a master backs itself up. What is left empty is as it was the last time, or the default.
type Backups struct {
	// Every is zero for never.
	Every *time.Duration
	Dir   string
}

// backupSettings is Backups as the folder remembers it.
type backupSettings struct {
	BackupEvery string `json:"backup_every,omitempty"`
	BackupDir   string `json:"backup_dir,omitempty"`
}

// configureBackups finds a folder that cannot be made now, rather than in an hour.
func (f *folder) configureBackups(config *Backups) (every time.Duration, err error) {
	settings := &f.settings.backupSettings
	if config == nil {
		return 0, nil
	}
	if config.Every != nil {
		settings.BackupEvery = config.Every.String()
	}
	if config.Dir != "" {
		if settings.BackupDir, err = filepath.Abs(config.Dir); err == nil {
			err = os.MkdirAll(settings.BackupDir, 0o700)
		}
		if err != nil {
			return 0, fmt.Errorf("cannot use %s for backups: %w", config.Dir, err)
		}
	}
	if every, err = time.ParseDuration(cmp.Or(settings.BackupEvery, defaultBackupInterval.String())); err != nil {
		return 0, fmt.Errorf("backup_every in %s: %w", f.path(settingsFile), err)
	}
	return every, nil
}

// writeBackup writes the cell as this master has it, which is no older than asOf.
func (r *replica) writeBackup(ctx context.Context, to io.Writer, asOf time.Time) (err error) {
	source := backup.Source{Cell: r.Cell(), Time: asOf}
	source.Position = r.view.Read(func(c *state.Cell) {
		source.Records, source.Packages = c.Records(), packages.InUse(c)
	}).Position
	if r.term.Load() == nil {
		source.Records = append(source.Records, r.gatherReclaimed(ctx)...)
	}
	if source.Authority, err = os.ReadFile(r.folder.path(authorityFile)); err != nil {
		return err
	}
	source.History = func(each func(uint64, []*cell.Event) error) error {
		if err := r.history.Await(ctx, source.Position.Sequence); err != nil {
			return err
		}
		return r.history.Export(0, source.Position.Sequence, each)
	}
	source.OpenPackage = func(key packages.Key) (*os.File, error) {
		if err := r.obtain(ctx, key); status.Code(err) == codes.NotFound {
			return nil, fs.ErrNotExist
		} else if err != nil {
			return nil, err
		}
		return r.packages.Read(key)
	}
	_, err = backup.Write(cancellable{ctx, to}, source)
	return err
}

// gatherReclaimed makes the soft records that a follower lacks, as far as the other masters answer.
func (r *replica) gatherReclaimed(ctx context.Context) (records []*state.Record) {
	usage := r.usageOf(ctx, r.namesOfMachines())
	r.view.Read(func(view *state.Cell) {
		for m := range view.Machines() {
			if lent := usage[m.Name].GetReclaimed(); lent != nil {
				records = append(records, &state.Record{Kind: &state.Record_Reclaimed{Reclaimed: &state.Reclaimed{Machine: m.Name, Amount: m.Lends(lent).Resources()}}})
			}
		}
	})
	return records
}

// cancellable lets a master shut down in the middle of a backup.
type cancellable struct {
	ctx context.Context
	to  io.Writer
}

func (c cancellable) Write(data []byte) (int, error) {
	if err := context.Cause(c.ctx); err != nil {
		return 0, err
	}
	return c.to.Write(data)
}

// backUpRegularly needs no majority: a master that is cut off has the most use for a backup.
func (r *replica) backUpRegularly(ctx context.Context) error {
	dir, every := cmp.Or(r.folder.settings.BackupDir, r.folder.path("backups")), r.backupEvery
	if every <= 0 {
		return nil
	}
	var failing bool
	series := backup.Series{Dir: dir, Name: fmt.Sprintf("%s-%016x", r.Cell(), r.member.ID()), Spare: func() (int64, error) { return spareForBackups(dir) }}
	last, _ := series.Latest()
	rest := func(wait time.Duration) bool {
		standing := &api.BackupStanding{EveryMs: every.Milliseconds(), DueMs: time.Now().Add(wait).UnixMilli(), Failing: failing}
		if !last.IsZero() {
			standing.LatestMs = last.UnixMilli()
		}
		r.backups.Store(standing)
		return pause(ctx, wait)
	}
	for wait := min(max(time.Until(last.Add(every)), backupRetry), every); rest(wait); {
		wait, failing = every, false
		// Just after a start the view may have no commit at all.
		at := r.view.Head().Position
		if at.Incarnation == 0 {
			continue
		}
		if _, saved := series.Latest(); saved.GetSequence() >= at.Sequence {
			continue
		}
		asOf := time.Now()
		if r.barrier(ctx) != nil {
			asOf = lastEventTime(ctx, r.history)
		}
		path, saved, err := series.Add(time.Now(), func(file io.Writer) error { return r.writeBackup(ctx, file, asOf) })
		if failing = err != nil; !failing {
			last = time.Now()
		}
		switch {
		case ctx.Err() != nil:
		case err != nil:
			wait = min(every, 10*backupRetry)
			r.meters.backupFailures.Inc()
			r.log.Warn("could not write a backup", "dir", dir, "error", err)
		case len(saved.Contents.MissingPackages) > 0:
			r.log.Warn("wrote a backup that lacks packages which no master has", "file", path, "packages", saved.Contents.MissingPackages)
		default:
			r.log.Info("wrote a backup", "file", path, "bytes", saved.Size)
		}
	}
	return ctx.Err()
}

// lastEventTime dates a master that may have missed later commits. It is zero if there is no telling.
func lastEventTime(ctx context.Context, events *history.Store) (last time.Time) {
	_ = events.Scan(ctx, history.Filter{}, nil, func(_ history.Place, event *cell.Event) bool {
		last = time.UnixMilli(event.AtMs)
		return false
	})
	return last
}

func spareForBackups(dir string) (int64, error) {
	free, size, err := diskSpace(dir)
	return free - min(max(size/10, leastLeftFree), mostLeftFree), err
}
