package borgmaster

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/borgmaster/usage"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

const defaultPoints, maxPoints = 240, 1000

// periodOf reads the two ends of a request, either of which may be absent.
func periodOf(since, until *timestamppb.Timestamp, now time.Time, sinceFor func(until time.Time) time.Time) (from, to time.Time, err error) {
	for _, given := range []*timestamppb.Timestamp{since, until} {
		if given != nil && !given.IsValid() {
			return from, to, status.Error(codes.InvalidArgument, "since and until must be in the years 1 to 9999")
		}
	}
	if to = now; until != nil {
		to = until.AsTime()
	}
	if from = sinceFor(to); since != nil {
		from = since.AsTime()
	}
	if from.After(to) {
		return from, to, status.Errorf(codes.InvalidArgument, "the period would end, at %s, before it begins, at %s", to.UTC().Format(time.RFC3339), from.UTC().Format(time.RFC3339))
	}
	return from, to, nil
}

// subjectOf also returns what to answer if there is no series, which is nil if the cell knows the subject.
func (c call) subjectOf(view *state.Cell, request *api.SeriesRequest) (subject usage.Subject, missing, err error) {
	switch name := cmp.Or(request.Owner, request.Job, request.Machine); {
	case name != request.Owner+request.Job+request.Machine:
		return 0, nil, status.Error(codes.InvalidArgument, "name only one of owner, job and machine")
	case request.Owner != "":
		return usage.Owner(name), checkOwnerKnown(view, name), nil
	case request.Job != "":
		names, err := c.jobNames(name)
		if err != nil {
			return 0, nil, err
		}
		_, missing = view.FindJob(names[0])
		return usage.Job(names[0]), missing, nil
	case request.Machine != "":
		_, missing = view.FindMachine(name)
		return usage.Machine(name), missing, nil
	}
	return usage.Cell(), nil, nil
}

func checkOwnerKnown(view *state.Cell, name string) error {
	if view.Owner(name) == nil {
		return status.Errorf(codes.NotFound, "there is no user or team %q", name)
	}
	return nil
}

func (userAPI) ReadSeries(ctx context.Context, request *api.SeriesRequest) (*api.Series, error) {
	c := callOf(ctx)
	since, until, err := periodOf(request.Since, request.Until, time.Now(), func(until time.Time) time.Time { return until.Add(-time.Hour) })
	if err != nil {
		return nil, err
	}
	points := cmp.Or(request.MaxPoints, defaultPoints)
	if points < 2 || points > maxPoints {
		return nil, status.Errorf(codes.InvalidArgument, "max_points is %d, and must be from 2 to %d", points, maxPoints)
	}
	var subject usage.Subject
	var missing error
	_, err = c.read(ctx, func(view *state.Cell) (err error) {
		subject, missing, err = c.subjectOf(view, request)
		return err
	})
	if err != nil {
		return nil, err
	}
	series, err := usage.Series(ctx, c.member.ReadAnnex, subject, since, until, int(points))
	if err == nil && len(series.Points) == 0 && missing != nil {
		return nil, missing
	}
	return series, err
}

func (userAPI) ListCharges(ctx context.Context, request *api.ChargesRequest) (*api.Charges, error) {
	if request.ByJob && request.Owner == "" {
		return nil, status.Error(codes.InvalidArgument, "charges by job are for one owner: name it")
	}
	now := time.Now()
	since, until, err := periodOf(request.Since, request.Until, now, func(until time.Time) time.Time { return cell.MonthBefore(until.UTC()) })
	if err != nil {
		return nil, err
	}
	var statement *state.Statement
	_, err = callOf(ctx).read(ctx, func(view *state.Cell) error {
		if statement = view.Statement(now); request.Owner != "" {
			return checkOwnerKnown(view, request.Owner)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return usage.Charges(statement, request, since, until)
}
