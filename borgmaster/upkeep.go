package borgmaster

import (
	"context"
	"errors"
	"time"

	"borgcell/borgmaster/packages"
	"borgcell/state"
	"borgcell/state/store"
)

const (
	trimInterval  = 5 * time.Second
	sweepInterval = 10 * time.Minute
)

// catchUpHistory appends what the last term committed and did not get into the history.
func (m *Master) catchUpHistory(ctx context.Context, writer *store.Writer) error {
	if err := writer.Outbox(ctx, m.history.Sequence(), m.history.Append); err != nil {
		return err
	}
	_, sequence := writer.Head()
	return m.history.Append(sequence, nil)
}

// recordHistory advances seen, so that nobody is left holding the start of the feed.
func (t *term) recordHistory(ctx context.Context, seen **state.Commit) error {
	for {
		select {
		case <-(*seen).Followed():
		case <-ctx.Done():
			return ctx.Err()
		}
		*seen = (*seen).Next()
		if err := t.history.Append((*seen).Position.Sequence, (*seen).Events); err != nil {
			return err
		}
	}
}

// upkeep keeps the stores from growing without bound. What fails is tried again the next time.
func (t *term) upkeep(ctx context.Context) error {
	trim, sweep := time.NewTicker(trimInterval), time.NewTicker(sweepInterval)
	defer trim.Stop()
	defer sweep.Stop()
	for trimmed := uint64(0); ; {
		var err error
		select {
		case <-trim.C:
			if sequence := t.history.Sequence(); sequence != trimmed {
				if err = t.trim(ctx, sequence); err == nil {
					trimmed = sequence
				}
			}
		case now := <-sweep.C:
			err = errors.Join(t.history.Prune(now.Add(-state.JobRetention)), t.packages.Collect(t.packagesInUse(), now))
		case <-ctx.Done():
			return ctx.Err()
		}
		if err != nil && ctx.Err() == nil {
			t.log.Warn("upkeep failed", "error", err)
		}
	}
}

func (t *term) trim(ctx context.Context, recorded uint64) error {
	if err := t.history.Sync(); err != nil {
		return err
	}
	if err := t.writer.TrimOutbox(ctx, recorded); err != nil {
		return err
	}
	return t.writer.Compact(ctx)
}

func (t *term) packagesInUse() []packages.Key {
	var keys []packages.Key
	t.view.Read(func(c *state.Cell) {
		for version := range c.Versions() {
			if job := c.Job(version.JobId); job.Stopped && job.EndedMs != 0 {
				continue
			}
			for _, pkg := range version.Spec.Packages {
				keys = append(keys, packages.Key{Owner: version.Spec.Owner, Digest: pkg.Digest})
			}
		}
	})
	return keys
}
