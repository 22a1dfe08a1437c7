package borgmaster

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"borgcell/cell"
	"borgcell/cell/identity"
	"borgcell/schedulers"
	"borgcell/state"
	"borgcell/state/store"
)

// BenchmarkWorkers has batch schedulers share 1,000 queued jobs of 100 tasks on 5,000 machines, through the real committer and etcd.
func BenchmarkWorkers(b *testing.B) {
	for _, workers := range []uint64{1, 2, 4, 8} {
		b.Run(fmt.Sprint(workers), func(b *testing.B) {
			for b.Loop() {
				placeWithWorkers(b, workers)
			}
		})
	}
}

func placeWithWorkers(b *testing.B, workers uint64) {
	const machines, jobs, tasks = 5000, 1000, 100
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	member, err := store.Open(ctx, store.Config{Dir: b.TempDir() + "/etcd"})
	check(b, err)
	defer member.Close()
	writer, err := member.TakeOver(ctx)
	check(b, err)
	c := newCommitter(state.NewView(state.New(), position(nil, writer.Head())), writer, newMetrics(&Master{}))
	var running errgroup.Group
	running.Go(func() error { return c.run(ctx) })
	check(b, c.do(ctx, firstUser, func(tx *state.Tx) error {
		tx.Found("local", identity.Identity{Name: firstUser})
		for i := range machines {
			check(b, tx.Register(fmt.Sprint("m", i), "key", "127.0.0.1:1", &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 32_000, RamBytes: 128 * cell.GiB}}))
		}
		for i := range jobs {
			check(b, submit((&cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: fmt.Sprint("j", i), Shell: "x", Replicas: new(uint32(tasks))}).WithDefaults(firstUser))(tx))
		}
		return nil
	}))
	var placed, conflicts atomic.Int64
	start := time.Now()
	for worker := range workers {
		policy := schedulers.Batch
		policy.Worker, policy.Workers = worker, workers
		commit := c.claimsOf(policy)
		running.Go(func() error {
			return schedulers.Run(ctx, policy, c.view, func(ctx context.Context, proposal state.Proposal) (state.Outcome, error) {
				outcome, err := commit(ctx, proposal)
				if conflicts.Add(int64(outcome.Conflicts)); placed.Add(int64(outcome.Placed)) == jobs*tasks {
					stop()
				}
				return outcome, err
			})
		})
	}
	<-ctx.Done()
	b.ReportMetric(jobs*tasks/time.Since(start).Seconds(), "tasks/s")
	b.ReportMetric(100*float64(conflicts.Load())/float64(conflicts.Load()+placed.Load()), "%conflicts")
	_ = running.Wait() // They all end with the context.
}
