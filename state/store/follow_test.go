package store

import (
	"context"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"

	"borgcell/state"
)

// Each commit waits for the one before to be delivered, so none is helped along by a later one. With many
// followers, the first are woken while etcd is still telling the rest, and has yet to let the commit be read.
func TestFollowersGetTheLastCommitOfAnIdleCell(t *testing.T) {
	const followers, commits = 50, 40
	member, writer, _ := founded(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	delivered, start := make(chan struct{}, followers), writer.Head().Sequence
	for range followers {
		// A client each, as masters have. etcd's in-process one deadlocks if dozens of its watches end at once.
		follower := &Member{client: v3client.New(member.etcd.Server)}
		following.Go(func() {
			defer follower.client.Close()
			_ = follower.Follow(ctx, start, func(Head, *state.Changes) error { // An early end shows as a missing commit.
				delivered <- struct{}{}
				return nil
			})
		})
	}
	for range commits {
		check(t, writer.Commit(ctx, &state.Changes{}))
		for range followers {
			select {
			case <-delivered:
			case <-ctx.Done():
				t.Fatalf("a follower never got commit %d", writer.Head().Sequence)
			}
		}
	}
}
