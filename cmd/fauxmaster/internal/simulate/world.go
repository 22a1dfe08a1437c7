// Package simulate runs the real state machine and schedulers on a trace, with no store and no borglets.
package simulate

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/schedulers"
	"borgcell/state"
)

// planner is a scheduler, real or a baseline.
type planner interface {
	Observe(*state.Changes)
	Plan(now time.Time) state.Proposal
	NextReview() time.Time
}

// Policy makes the planners of an empty cell, which they may use but must leave as it was.
type Policy func(live *state.Cell, seed uint64) []planner

// DefaultPolicy names what a real cell runs.
const DefaultPolicy = "default"

// Policies is by name.
var Policies = map[string]Policy{
	DefaultPolicy: func(_ *state.Cell, seed uint64) []planner {
		return []planner{schedulers.New(schedulers.Service, state.New(), seed), schedulers.New(schedulers.Batch, state.New(), seed)}
	},
	"best-fit":        greedyPolicy(bestFit),
	"least-allocated": greedyPolicy(leastAllocated),
	"random":          greedyPolicy(atRandom),
}

const admin = "admin"

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world is a committer and its planners, which take turns and so never conflict.
type world struct {
	cell     *state.Cell
	now      time.Time
	planners []planner
	jobs     int
	// watch, if set, is shown each commit.
	watch func(*state.Changes)
}

func newWorld(policy Policy, seed uint64, machines []*cell.MachineInfo) (*world, error) {
	w := &world{cell: state.New(), now: epoch}
	w.planners = policy(w.cell, seed)
	return w, w.do(func(tx *state.Tx) error {
		tx.Found("simulated", identity.Identity{Name: admin})
		for i, info := range machines {
			if err := tx.Register(fmt.Sprint("m", i), "key", "simulated", info); err != nil {
				return fmt.Errorf("machine %d of the trace: %w", i+1, err)
			}
		}
		return nil
	})
}

func (w *world) do(command func(*state.Tx) error) error {
	tx := w.cell.Begin(w.now)
	err := tx.Run(admin, command)
	changes := tx.Commit()
	for _, p := range w.planners {
		p.Observe(changes)
	}
	if w.watch != nil {
		w.watch(changes)
	}
	return err
}

// submit gives the job a name of its own, and its owner quotas that limit nothing.
func (w *world) submit(spec *cell.JobSpec) (*state.Job, error) {
	spec, w.jobs = proto.CloneOf(spec), w.jobs+1
	spec.Name = fmt.Sprint("j", w.jobs)
	err := w.do(func(tx *state.Tx) (err error) {
		if tx.Owner(spec.Owner) == nil {
			err = tx.SetTeam(&api.SetTeamRequest{Name: spec.Owner})
			for band := cell.Batch; band < cell.Bands && err == nil; band++ {
				_, err = tx.SetQuota(&api.SetQuotaRequest{Owner: spec.Owner, Band: band.String()})
			}
		}
		if err == nil {
			_, err = tx.Submit(&api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}})
		}
		return err
	})
	return w.cell.JobNamed(spec.JobName()), err
}

// schedule goes on until no planner has anything to claim. Victims stop at once.
func (w *world) schedule() error {
	for turn, idle := 0, 0; idle < len(w.planners); {
		proposal := w.planners[turn].Plan(w.now)
		if proposal.Empty() {
			turn, idle = (turn+1)%len(w.planners), idle+1
			continue
		}
		idle = 0
		if err := w.do(func(tx *state.Tx) error { return accept(tx, proposal) }); err != nil {
			return err
		}
	}
	return nil
}

func accept(tx *state.Tx, proposal state.Proposal) error {
	if tx.Accept(proposal).Conflicts > 0 {
		return errors.New("the cell refused a claim that nothing competed with, which is a bug in the scheduler")
	}
	for _, claim := range proposal.Claims {
		for _, id := range claim.Victims {
			reportStopped(tx, claim.Machine, id)
		}
	}
	return nil
}

func reportStopped(tx *state.Tx, machine string, placementID uint64) {
	tx.Report(tx.Machine(machine), placementID, &cell.Progress{Phase: cell.Progress_ENDED, Exit: &cell.Exit{Cause: cell.Exit_STOPPED}})
}

// firstSeed is that of the published runs.
const firstSeed = 42

// forSeeds makes a run for each seed, on all cores.
func forSeeds[T any](seeds int, run func(seed uint64) (T, error)) ([]T, error) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	results := make([]T, seeds)
	for i := range results {
		group.Go(func() (err error) {
			results[i], err = run(uint64(firstSeed + i))
			return err
		})
	}
	return results, group.Wait()
}
