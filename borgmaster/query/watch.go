package query

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/state"
)

const (
	// mostWatched bounds an answer that both ends must keep, and mostWatchedPages one whose rows are large.
	mostWatched      = api.MostWatched
	mostWatchedPages = 64
	// shortestRound is the least time between two answers.
	shortestRound = 100 * time.Millisecond
	// resample is how often an answer is worked out anew that can change with no commit.
	resample = 2 * time.Second
)

// watch works an answer out again after commits, and sends it if it differs. Of the latest events it then sends only the new ones.
func watch(ctx context.Context, source Source, request *api.QueryRequest, send func(*api.QueryPage) error) error {
	var told []uint64
	var latestEvent string
	for first := true; ; first = false {
		followed := source.View.Head().Followed()
		r, err := begin(ctx, source, request)
		if err != nil {
			return err
		}
		if r.showsLatest() && !first {
			r.afterEvent, r.offset, r.end, told = latestEvent, 0, mostWatched, nil
		}
		stamp := r.stamp()
		pages, digests, err := r.wholeAnswer()
		if first || !slices.Equal(digests, told) {
			for i := 0; i < len(pages) && err == nil; i++ {
				err = send(pages[i])
			}
		}
		if err != nil {
			return err
		}
		told, latestEvent = digests, max(latestEvent, r.latestEvent)
		if err := r.awaitChange(followed, stamp); err != nil {
			return err
		}
	}
}

func (r *run) wholeAnswer() (pages []*api.QueryPage, digests []uint64, err error) {
	err = r.answer(func(page *api.QueryPage) error {
		for _, shown := range page.Rows {
			digests = append(digests, shown.Digest)
		}
		if pages = append(pages, page); len(digests) > mostWatched || len(pages) > mostWatchedPages {
			return status.Errorf(codes.InvalidArgument, "a watch follows at most %d rows: give a limit or a narrower filter, or watch groups", mostWatched)
		} else if page.Last && page.Matched > 0 {
			digests = append(digests, uint64(page.Matched))
		}
		return nil
	})
	return pages, digests, err
}

// awaitChange takes no more than a tenth of a core, however busy the cell, and none while nothing changes.
func (r *run) awaitChange(followed <-chan struct{}, stamp uint64) error {
	rest := max(shortestRound, 10*r.meter.spent)
	var resampled <-chan time.Time
	if r.drifts() {
		resampled = time.After(max(resample, rest))
	}
	for {
		if err := sleep(r.ctx, rest); err != nil {
			return err
		}
		select {
		case <-followed:
		case <-resampled:
			return nil
		case <-r.ctx.Done():
			return context.Cause(r.ctx)
		}
		began := time.Now()
		if followed = r.View.Head().Followed(); !r.kind.followsJobs || r.stamp() != stamp {
			return nil
		}
		rest = max(shortestRound, 10*time.Since(began))
	}
}

// drifts reports whether the answer can change with no commit.
func (r *run) drifts() bool {
	named := r.needs | needsOf(r.shown) | needsOf(r.sums)
	return r.readsClock || r.kind.drifts || named&(needsUsage|needsWhy) != 0
}

// stamp differs once any of the jobs that the query is about has changed.
func (r *run) stamp() (stamp uint64) {
	if !r.kind.followsJobs {
		return 0
	}
	ranges, _ := r.Tasks(r.ctx, r.request.Name) // With none the stamp differs, and the answer says why.
	for some := range slices.Chunk(ranges, jobsPerRead) {
		r.View.Read(func(c *state.Cell) {
			for _, tasks := range some {
				if job := c.JobNamed(tasks.Job); job != nil {
					stamp = stamp*1_000_003 + job.Id<<32 + c.StatusStamp(job)
				}
			}
		})
	}
	return stamp
}
