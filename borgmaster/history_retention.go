package borgmaster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"borgcell/borgmaster/history"
	"borgcell/cell"
	"borgcell/state"
)

const leastHistorySize = 64 * cell.KiB

// configureHistory takes a size, or zero for the one that the folder remembers.
func (f *folder) configureHistory(size int64) error {
	if size != 0 && size < leastHistorySize {
		return fmt.Errorf("the size of the history must be at least %s", cell.FormatSize(leastHistorySize))
	}
	f.settings.HistoryBytes = cmp.Or(size, f.settings.HistoryBytes)
	return nil
}

func (r *replica) historyFloors() (floors history.Floors) {
	r.view.Read(func(view *state.Cell) { floors = view.Meta().GetHistoryFloors() })
	return floors
}

// boundHistory decides for all masters what is forgotten, so that their clocks and disks do not come into it.
func (t *term) boundHistory(ctx context.Context) error {
	floors := t.historyFloors()
	raised, err := t.history.RaiseFloors(floors, time.Now(), cmp.Or(t.folder.settings.HistoryBytes, history.DefaultSize))
	if err != nil || slices.Equal(raised, floors) || slices.Max(raised) == 0 {
		return err
	}
	return t.do(ctx, "", func(tx *state.Tx) error {
		tx.SetHistoryFloors(raised)
		return nil
	})
}

// pruneHistory gives back the room of what is forgotten.
func (r *replica) pruneHistory(ctx context.Context) error {
	for pause(ctx, upkeepInterval) {
		if err := r.history.Prune(ctx, r.historyFloors()); err != nil && pause(ctx, time.Minute) {
			r.log.Warn("could not prune the history", "error", err)
		}
	}
	return ctx.Err()
}
