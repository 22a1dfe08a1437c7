package outsiders

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers/protocol"
	"borgcell/state"
)

type testCell struct {
	*state.View
	registry Registry
	sequence uint64
}

func newTestCell() *testCell {
	return &testCell{View: state.NewView(state.New(), &api.Position{Sequence: 1}), sequence: 1}
}

func (c *testCell) commit(records int) {
	c.sequence++
	record := &state.Record{Kind: &state.Record_Meta{Meta: &state.Meta{Name: strconv.FormatUint(c.sequence, 10)}}}
	c.Publish(&state.Changes{Records: slices.Repeat([]*state.Record{record}, records)}, &api.Position{Sequence: c.sequence})
	synctest.Wait()
}

// follow returns the updates, which are sent only as they are read, and the error that ends them.
func (c *testCell) follow(ctx context.Context) (<-chan *protocol.Update, <-chan error) {
	updates, ended := make(chan *protocol.Update), make(chan error, 1)
	go func() {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		ended <- c.registry.Follow(ctx, "packer", c.View, func(update *protocol.Update) error {
			select {
			case updates <- update:
			case <-ctx.Done():
			}
			return nil
		})
	}()
	synctest.Wait()
	return updates, ended
}

func TestASlowSchedulerGetsEveryRecordAndPinsNoCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTestCell()
		updates, _ := c.follow(t.Context())
		first := weak.Make(c.Head())
		c.commit(1)
		c.commit(leastBacklog)
		if runtime.GC(); first.Value() != nil {
			t.Error("a scheduler that reads nothing keeps the feed in memory")
		}
		records, messages := 0, 0
		for sequence := uint64(0); sequence < c.sequence; messages++ {
			update := <-updates
			records, sequence = records+len(update.Records), update.Sequence
		}
		if records != leastBacklog+1 || messages < 3 {
			t.Errorf("got %d records in %d messages, want %d in several", records, messages, leastBacklog+1)
		}
	})
}

func TestASchedulerThatStopsReadingIsDropped(t *testing.T) {
	for name, meanwhile := range map[string]func(*testCell){
		"when its backlog is full": func(c *testCell) {
			for range 102 {
				c.commit(leastBacklog / 100)
			}
		},
		"after a while": func(*testCell) { time.Sleep(sendPatience) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newTestCell()
				_, ended := c.follow(t.Context())
				meanwhile(c)
				if synctest.Wait(); len(ended) == 0 || !errors.Is(<-ended, errBehind) {
					t.Fatal("it was not dropped for being behind")
				}
				if got := c.registry.status(state.New(), "packer").State; got == connected {
					t.Errorf("it is %s", got)
				}
			})
		})
	}
}

func TestTheOldestOfTooManyFeedsIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTestCell()
		var ends []<-chan error
		for range maxFeeds + 1 {
			_, ended := c.follow(t.Context())
			ends = append(ends, ended)
		}
		if err := <-ends[0]; !errors.Is(err, errSuperseded) || len(ends[1]) > 0 {
			t.Errorf("the first ended with %v, and the second has ended: %t", err, len(ends[1]) > 0)
		}
	})
}

// A new field of a spec is hidden by default, which misleads schedulers if it bears on placement. So each must be considered.
func TestEveryFieldOfASpecIsShownOrKnownNotToBearOnPlacement(t *testing.T) {
	partlyShown := []string{"image", "sidecars"}
	hidden := []string{
		"shell", "argv", "env", "packages", "after", "max_failures", "for_each", "outputs", "inputs", "files", "secrets", "overrides", "templates", "health", "credentials",
		"autoscale", "update", "stop_delay", "cron",
	}
	fields := new(cell.JobSpec).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		name := fields.Get(i).Name()
		if slices.Contains(shownFields, name) == slices.Contains(slices.Concat(partlyShown, hidden), string(name)) {
			t.Errorf("add %s to either shownFields, if it decides where or when tasks may run, or this test's hidden fields", name)
		}
	}
}
