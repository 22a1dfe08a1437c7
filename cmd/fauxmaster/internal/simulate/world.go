// Package simulate runs the real state machine and schedulers on a trace, with no store and no borglets.
package simulate

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/simulation"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// Policy makes the planners of a cell.
type Policy = simulation.Policy

// DefaultPolicy names what a real cell runs.
const DefaultPolicy = "default"

// Policies is by name.
var Policies = map[string]Policy{
	DefaultPolicy:     simulation.Real,
	"best-fit":        greedyPolicy(bestFit),
	"least-allocated": greedyPolicy(leastAllocated),
	"random":          greedyPolicy(atRandom),
}

const admin = "admin"

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world is a simulated cell that gets its machines and jobs from a trace.
type world struct {
	*simulation.World
	jobs int
}

func newWorld(policy Policy, seed uint64, machines []*cell.MachineInfo) (*world, error) {
	w := &world{World: simulation.New(state.New(), epoch, policy, seed)}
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

func (w *world) do(command func(*state.Tx) error) error { return w.Do(admin, command) }

func (w *world) schedule() error { return w.Schedule(context.Background()) }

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
	return w.Cell.JobNamed(spec.JobName()), err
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
