package schedulers

import (
	"cmp"
	"testing"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// bed is a cell with one scheduler. Longer stories, with more of them, are in borgmaster/scenarios.
type bed struct {
	testing.TB
	cell      *state.Cell
	scheduler *Scheduler
	now       time.Time
}

func newBed(tb testing.TB, policy Policy, seed uint64) *bed {
	b := &bed{tb, state.New(), New(policy, state.New(), seed), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	b.do(func(tx *state.Tx) error {
		tx.Found("local", identity.Identity{Name: "admin"})
		return nil
	})
	return b
}

func (b *bed) do(command func(*state.Tx) error) {
	tx := b.cell.Begin(b.now)
	if err := tx.Run("admin", command); err != nil {
		b.Fatal(err)
	}
	b.scheduler.Observe(tx.Commit())
}

func (b *bed) addMachine(name string, info *cell.MachineInfo) {
	b.do(func(tx *state.Tx) error { return tx.Register(name, "key", "host:1", info) })
}

// submit makes the job one of the scheduler's kind.
func (b *bed) submit(spec *cell.JobSpec) *state.Job {
	spec.Kind = cmp.Or(spec.Kind, b.scheduler.policy.Kind)
	spec = spec.WithDefaults("admin")
	b.do(func(tx *state.Tx) error {
		_, err := tx.Submit(&api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}})
		return err
	})
	return b.cell.JobNamed(spec.JobName())
}

// schedule goes on until the scheduler rests, and returns how many tasks it placed.
func (b *bed) schedule() (placed int) {
	for {
		proposal := b.scheduler.Plan(b.now)
		if next := b.scheduler.NextReview(); proposal.Empty() && (next.IsZero() || next.After(b.now)) {
			return placed
		}
		b.do(func(tx *state.Tx) error {
			outcome := tx.Accept(proposal)
			if placed += outcome.Placed; outcome.Conflicts+b.scheduler.Missteps > 0 {
				b.Fatalf("the cell refused some of %v", proposal)
			}
			return nil
		})
	}
}

// finish has all the job's placements succeed.
func (b *bed) finish(job *state.Job) {
	b.report(job, &cell.Progress{Phase: cell.Progress_ENDED, Exit: &cell.Exit{Code: new(int32(0))}})
}

func (b *bed) report(job *state.Job, progress *cell.Progress) {
	b.do(func(tx *state.Tx) error {
		for _, p := range job.PlacementsByIndex() {
			tx.Report(tx.Machine(p.Machine), p.Id, progress)
		}
		return nil
	})
}
