// Package query filters, sorts, groups and watches any kind of thing in a cell. It learns a kind's fields from its status message.
package query

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// Source is the cell, as one caller may see it.
type Source struct {
	View *state.View
	// API speaks for the caller. Most kinds are read through it, and so keep the permissions of their own lists.
	API    grpc.ClientConnInterface
	Budget *Budget
	// Tasks resolves a name, which may be empty.
	Tasks func(ctx context.Context, name string) ([]Range, error)
	// Ended returns at least the placements of some of a job's tasks that had ended by a position, each task's latest last.
	Ended func(ctx context.Context, by *api.Position, job *cell.Job, first, last uint32) ([]*cell.Placement, error)
	// Usage leaves out machines that have reported none.
	Usage func(ctx context.Context, machines []string) map[string]*cell.Usage
	// Events yields the latest first, each with a key that sorts by age, until each returns false.
	Events func(ctx context.Context, request *api.ListEventsRequest, each func(key string, event *api.EventStatus) bool) error
}

// Range is the tasks of a job from one index up to another.
type Range struct {
	Job        string
	First, End uint32
}

// run is the working out of one answer.
type run struct {
	Source
	*plan
	ctx     context.Context
	request *api.QueryRequest
	meter   meter
	usage   usage
	// whys holds the explanation of each job that has been asked about.
	whys map[string]string
	// afterEvent is the key of the latest event that a watch had looked at before this answer, and latestEvent of that which it has now.
	afterEvent, latestEvent string
	// position is where the view stood when tasks were last read from it.
	position *api.Position
}

// Run answers a request, or if it is a watch goes on doing so until ctx ends.
func Run(ctx context.Context, source Source, request *api.QueryRequest, send func(*api.QueryPage) error) error {
	if request.Watch {
		return watch(ctx, source, request, send)
	}
	r, err := begin(ctx, source, request)
	if err != nil {
		return err
	}
	return r.answer(send)
}

func begin(ctx context.Context, source Source, request *api.QueryRequest) (*run, error) {
	r := &run{Source: source, ctx: ctx, request: request, meter: meter{budget: source.Budget, lastID: source.lastID, since: time.Now()}}
	var err error
	if r.plan, err = newPlan(request, time.Now()); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return r, nil
}

// answer sends all the pages of one.
func (r *run) answer(send func(*api.QueryPage) error) error {
	defer r.meter.charge()
	out := &output{run: r, send: send}
	var into collector = out
	if r.grouped {
		into = &groups{run: r, out: out, byKey: map[string]*group{}}
	} else if len(r.sort) > 0 {
		into = &ranking{run: r, out: out}
	}
	err := r.kind.scan(r, func(rows []row) (more bool, err error) {
		if err := r.fetch(rows, r.needs); err != nil {
			return false, err
		}
		for i := range rows {
			if i%rowsPerPace == 0 {
				if err := r.pace(); err != nil {
					return false, err
				}
			}
			if r.matches(&rows[i]) {
				if more, err := into.take(&rows[i]); !more || err != nil {
					return false, err
				}
			}
		}
		return true, nil
	})
	if err != nil {
		return err
	}
	return into.finish()
}

func (r *run) matches(candidate *row) bool {
	for _, term := range r.fine {
		if !term.evaluate(candidate).is(true) {
			return false
		}
	}
	return true
}

// pace is called between small pieces of work, and never with the view held.
func (r *run) pace() error {
	if r.overspent != nil {
		return status.Error(codes.InvalidArgument, r.overspent.Error())
	}
	return cmp.Or(r.meter.pace(r.ctx), context.Cause(r.ctx))
}

func (s Source) lastID() (id uint64) {
	s.View.Read(func(c *state.Cell) { id = c.Meta().GetLastId() })
	return id
}

// fetch gets for rows what the view does not hold.
func (r *run) fetch(rows []row, wanted needs) error {
	if r.kind.fetch == nil || wanted == 0 || len(rows) == 0 {
		return nil
	}
	return r.kind.fetch(r, rows, wanted)
}
