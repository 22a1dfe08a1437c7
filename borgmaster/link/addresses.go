package link

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/names"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// listings follows, for one stream, the jobs that the templates of the machine's placements list. Most streams have none.
type listings struct {
	// wanted is by placement.
	wanted map[uint64][]string
	// stale is set when wanted has changed.
	stale     bool
	followers map[string]*names.Follower
}

func (l *listings) want(id uint64, spec *cell.JobSpec) {
	if len(spec.Templates) == 0 {
		return
	}
	if l.wanted == nil {
		l.wanted, l.followers = map[uint64][]string{}, map[string]*names.Follower{}
	}
	l.wanted[id], l.stale = spec.ListedJobs(), true
}

func (l *listings) release(id uint64) {
	if l.wanted[id] != nil {
		delete(l.wanted, id)
		l.stale = true
	}
}

func (l *listings) close() {
	for _, follower := range l.followers {
		follower.Close()
	}
}

// addAddresses must not run while the view is being read. It reports whether it has left some for the next request.
func (t *conversation) addAddresses(request *api.PollRequest) (more bool) {
	l := &t.listings
	if l.stale {
		l.stale = false
		unwanted := maps.Clone(l.followers)
		for _, job := range slices.Concat(slices.Collect(maps.Values(l.wanted))...) {
			if delete(unwanted, job); l.followers[job] == nil {
				l.followers[job] = t.shard.Names.Follow(job, cell.MaxListed, t.wake)
			}
		}
		for job, follower := range unwanted {
			follower.Close()
			delete(l.followers, job)
			request.Unlisted = append(request.Unlisted, job)
		}
	}
	listed := 0
	for _, follower := range l.followers {
		if listed >= cell.MaxListed {
			return true
		}
		if change := follower.Change(); change != nil {
			request.Addresses, listed = append(request.Addresses, change), listed+len(change.Healthy)
		}
	}
	return false
}

// withStopDelay returns the order for a placement. A service that clients may have just been sent to is given time
// to lose them. That helps nobody if they have nowhere else to go, and must not hold up the work that it is evicted for.
func withStopDelay(c *state.Cell, p *cell.Placement) *cell.Placement {
	if !p.Stopping() || p.Evicted || p.Progress.GetPhase() != cell.Progress_RUNNING || p.Progress.Unready {
		return p
	}
	var delay time.Duration
	switch job, spec := c.Job(p.JobId), c.VersionOf(p).Spec; {
	case spec.Kind != cell.JobSpec_SERVICE:
	case job.Spec.StopDelay != nil:
		delay = job.Spec.StopDelay.AsDuration()
	case len(spec.Ports) > 0 && job.Placed.Serving > 0:
		delay = cell.DefaultStopDelay
	}
	if delay == 0 {
		return p
	}
	order := proto.CloneOf(p)
	order.StopDelayMs = uint32(delay.Milliseconds())
	return order
}
