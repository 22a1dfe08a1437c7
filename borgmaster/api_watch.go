package borgmaster

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/views"
	"borgcell/cell/api"
	"borgcell/state"
)

// watch is what one client has been told.
type watch struct {
	names []string
	told  map[string]*api.JobStatus
	// stamps lets a job that has not changed be passed over unexamined.
	stamps map[*state.Job]uint64
}

func (w *watch) news(view *state.Cell) ([]*api.JobStatus, error) {
	jobs, err := findJobs(view, w.names)
	if err != nil {
		return nil, err
	}
	for name, status := range w.told { // A job that goes down is followed to its end.
		if job := view.JobNamed(name); len(w.names) == 0 && job != nil && job.Stopped && status.State != views.Stopped {
			jobs = append(jobs, job)
		}
	}
	var news []*api.JobStatus
	for _, job := range jobs {
		if stamp := view.StatusStamp(job); stamp != w.stamps[job] {
			w.stamps[job] = stamp
			if status := views.Job(view, job); !proto.Equal(status, w.told[job.Name]) {
				news, w.told[job.Name] = append(news, status), status
			}
		}
	}
	return news, nil
}

func (userAPI) WatchJobs(request *api.WatchJobsRequest, stream api.Master_WatchJobsServer) error {
	ctx := stream.Context()
	c := callOf(ctx)
	names, err := c.jobNames(request.Jobs...)
	if err != nil {
		return err
	}
	w := &watch{names: names, told: map[string]*api.JobStatus{}, stamps: map[*state.Job]uint64{}}
	for first := true; ; first = false {
		var news []*api.JobStatus
		var cost time.Duration
		followed := c.view.Read(func(view *state.Cell) {
			start := time.Now()
			news, err = w.news(view)
			cost = time.Since(start)
		}).Followed()
		slices.SortFunc(news, func(a, b *api.JobStatus) int { return strings.Compare(a.Name, b.Name) })
		if err == nil && (first || len(news) > 0) {
			err = stream.Send(&api.JobPage{Jobs: news})
		}
		if err == nil {
			// However much it watches, one client takes no more than a tenth of the view's time.
			err = awaitCommit(ctx, followed, min(10*cost, time.Second))
		}
		if err != nil {
			return err
		}
	}
}

// awaitCommit returns once there is a new commit, and no sooner than after least.
func awaitCommit(ctx context.Context, followed <-chan struct{}, least time.Duration) error {
	if least > time.Millisecond {
		pause(ctx, least)
	}
	select {
	case <-followed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
