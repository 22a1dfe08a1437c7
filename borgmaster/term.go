package borgmaster

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/outsiders"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
	"borgcell/state/store"
)

var errNotLeading = status.Error(codes.Unavailable, api.ChangingLeader)

// term is one epoch of leadership and everything that lives only as long. A commit
// that fails may yet have happened, so it ends the term, and the log then tells.
type term struct {
	*replica
	writer    *store.Writer
	committer *committer
	followers *followers
	outsiders outsiders.Registry
	whatIfs
	// reconfiguring lets membership change only one step at a time.
	reconfiguring sync.Mutex

	// over ends with the term.
	over context.Context
	end  context.CancelCauseFunc
}

// lead runs one term, and returns why it ended.
func (r *replica) lead(ctx context.Context) error {
	writer, err := r.member.TakeOver(ctx)
	if err != nil {
		return err
	}
	if err := r.member.Replay(ctx, r.sequence(), writer.Head().Sequence, r.publish); err != nil {
		return err
	}
	t := &term{replica: r, writer: writer, whatIfs: newWhatIfs(), committer: newCommitter(r.view, writer, r.meters)}
	if err := t.begin(ctx); err != nil {
		return err
	}
	t.over, t.end = context.WithCancelCause(ctx)
	t.followers = newFollowers(t)
	var parts errgroup.Group
	run := func(part func(context.Context) error) {
		parts.Go(func() error {
			t.end(part(t.over))
			return nil
		})
	}
	run(t.committer.run)
	run(t.followers.run)
	run(t.upkeep)
	run(t.autoscale)
	run(t.recordUsage)
	run(t.tendMembers)
	run(t.endDetours)
	run(func(ctx context.Context) error {
		return schedulers.Run(ctx, schedulers.Service, r.view, t.committer.claimsOf(schedulers.Service))
	})
	run(func(ctx context.Context) error {
		return t.lender.Run(ctx, schedulers.Batch, r.view, givingWay(schedulers.Batch, t.committer.claimsOf(schedulers.Batch)))
	})
	r.meters.terms.Inc()
	r.term.Store(t)
	close(*r.termBegan.Swap(new(make(chan struct{}))))

	_ = parts.Wait() // The cause is in the context.
	r.term.Store(nil)
	r.view.DropSoft()
	return context.Cause(t.over)
}

// begin makes a term's first commit, if it needs one: it founds an empty cell, and says who leads one of several masters.
func (t *term) begin(ctx context.Context) error {
	tx := t.committer.cell.Begin(time.Now())
	if tx.Meta() == nil {
		// The credentials are saved first: a cell whose only key was lost in a crash would be of no use.
		admin, err := t.folder.issueAdmin(t.Address())
		if err != nil {
			return err
		}
		tx.Found(t.Cell(), admin)
	}
	tx.ExtendDeadlines()
	if !t.member.Roster().Alone() {
		t.log.Info("this master leads", "epoch", t.writer.Epoch())
		tx.LogMaster(t.Address(), "leads")
	}
	return t.committer.commit(ctx, tx.Commit(), false)
}

func (t *term) do(ctx context.Context, actor string, run func(*state.Tx) error) error {
	return t.committer.do(ctx, actor, run)
}

// handOver passes leadership to the fittest follower, and reports whether it could.
func (t *term) handOver(reason string) bool {
	for _, successor := range t.followers.successors() {
		t.log.Info("handing leadership over", "reason", reason, "to", t.addressOf(successor))
		patience, cancel := context.WithTimeout(t.alive, handOverPatience) // The term itself ends halfway.
		err := t.member.HandOver(patience, successor.ID)
		if cancel(); err == nil {
			return true
		}
	}
	return false
}
