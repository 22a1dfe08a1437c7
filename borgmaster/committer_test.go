package borgmaster

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/schedulers"
	"borgcell/state"
	"borgcell/state/store"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startMaster(t *testing.T) *Master {
	t.Parallel()
	m, err := Start(t.Context(), Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	return m
}

func submit(specs ...*cell.JobSpec) func(*state.Tx) error {
	return func(tx *state.Tx) error {
		_, err := tx.Submit(&api.SubmitRequest{File: &api.JobFile{Jobs: specs}})
		return err
	}
}

// Eight schedulers in goroutines of their own fight over the same tasks, through the real committer and etcd.
func TestRacingSchedulersFillTheCellExactlyAndItReloads(t *testing.T) {
	const machines, tasksPerMachine = 40, 6
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	member, err := store.Open(ctx, store.Config{Dir: t.TempDir() + "/etcd"})
	check(t, err)
	defer member.Close()
	writer, err := member.TakeOver(ctx)
	check(t, err)
	c := newCommitter(state.NewView(state.New(), position(nil, writer.Head())), writer, newMetrics(&Master{}))
	var running errgroup.Group
	running.Go(func() error { return c.run(ctx) })
	check(t, c.do(ctx, "", func(tx *state.Tx) error {
		tx.Found("local", identity.Identity{Name: firstUser})
		return nil
	}))
	for range 4 {
		for _, policy := range []schedulers.Policy{schedulers.Service, schedulers.Batch} {
			policy.Claims = 7
			running.Go(func() error { return schedulers.Run(ctx, policy, c.view, c.claimsOf(policy)) })
		}
	}
	info := &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 100 * tasksPerMachine, RamBytes: cell.TiB}, PortLow: 20000, PortHigh: 19999 + tasksPerMachine}
	var clients errgroup.Group
	for i := range machines {
		clients.Go(func() error {
			return c.do(ctx, "", func(tx *state.Tx) error { return tx.Register(fmt.Sprint("m", i), "key", "127.0.0.1:1", info) })
		})
		spec := &cell.JobSpec{Kind: cell.JobSpec_Kind(1 + i%2), Name: fmt.Sprint("j", i), Shell: "x", Replicas: new(uint32(10)), Priority: new(cell.Production.Priority()), Ports: []*cell.Port{{Name: "p"}}}
		clients.Go(func() error { return c.do(ctx, firstUser, submit(spec.WithDefaults(firstUser))) })
	}
	check(t, clients.Wait())
	for full := false; !full; {
		head := c.view.Read(func(view *state.Cell) {
			full = view.Account(state.AccountKey{Owner: firstUser, Band: cell.Production}).Placed[cell.CPU] >= view.Capacity()[cell.CPU]
		})
		if !full {
			<-head.Followed()
		}
	}
	check(t, c.do(ctx, "", func(*state.Tx) error { return nil }))
	stop()
	_ = running.Wait() // They all end with the context.

	live, _ := c.view.Copy()
	check(t, live.Verify())
	for machine := range live.Machines() {
		if len(machine.Placements) != tasksPerMachine {
			t.Errorf("%s has %d tasks", machine.Name, len(machine.Placements))
		}
	}
	reloaded, _, err := member.Load(t.Context())
	check(t, err)
	if !reloaded.Equal(live) {
		t.Error("the reloaded cell differs from the live one")
	}
}

func TestAFailedCommitIsNeitherAcknowledgedNorShownAndTheMasterTakesOverAgain(t *testing.T) {
	m := startMaster(t)
	job := submit((&cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: "j", Shell: "x"}).WithDefaults(firstUser))
	r := m.replica.Load()
	deposed := r.term.Load()
	_, err := m.member.TakeOver(t.Context())
	check(t, err)
	if err := deposed.do(t.Context(), firstUser, job); status.Code(err) != codes.Unavailable {
		t.Errorf("a deposed master's write gave %v", err)
	}
	<-deposed.over.Done()
	next := r.awaitTerm(t.Context(), m.member.Reign())
	r.view.Read(func(view *state.Cell) {
		if view.JobNamed("admin/j") != nil {
			t.Error("the job that was not committed is shown")
		}
	})
	check(t, next.do(t.Context(), firstUser, job))
}

func TestADeposedLeaderReadsWhatItsSuccessorWrote(t *testing.T) {
	m := startMaster(t)
	r := m.replica.Load()
	usurper, err := m.member.TakeOver(t.Context())
	check(t, err)
	copied, _ := r.view.Copy()
	tx := copied.Begin(time.Now())
	check(t, tx.Run(firstUser, submit((&cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: "j", Shell: "x"}).WithDefaults(firstUser))))
	check(t, usurper.Commit(t.Context(), tx.Commit()))
	check(t, r.barrier(t.Context()))
	r.view.Read(func(view *state.Cell) {
		if view.JobNamed("admin/j") == nil {
			t.Error("a read missed a write that was acknowledged")
		}
	})
}
