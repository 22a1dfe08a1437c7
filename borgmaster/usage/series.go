package usage

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell/api"
)

// moment is a subject in one stored frame. Its row is nil if it is not in there.
type moment struct {
	head
	row *row
}

// Series returns a subject's means in the steps that overlap a period, in at most so many points, which must be two or more.
func Series(ctx context.Context, read Reader, s Subject, since, until time.Time, maxPoints int) (*api.Series, error) {
	if err := checkFormat(ctx, read); err != nil {
		return nil, err
	}
	var shelves [len(tiers)][]head
	for tier := range tiers {
		heads, err := shelf{s.family(), tier}.heads(ctx, read, since.Add(-tiers[len(tiers)-1].step).Unix())
		if err != nil {
			return nil, err
		}
		shelves[tier] = heads
	}
	from, to := since.Unix(), until.Add(time.Second-1).Unix()
	chosen := choose(shelves, from, to, maxPoints)
	moments, err := momentsOf(ctx, read, s, chosen)
	if err == nil && len(moments) > 0 {
		// A young job in a long period gets the finer frames that there are of it.
		closer := choose(shelves, max(from, moments[0].start), min(to, moments[len(moments)-1].end), maxPoints)
		if len(closer) > 0 && closer[0].tier < moments[0].tier {
			moments, err = momentsOf(ctx, read, s, closer)
		}
	}
	if err != nil {
		return nil, err
	}
	return resample(moments, maxPoints), nil
}

// choose takes the finest tier that reaches back far enough and is not needlessly fine, and from finer ones what that has yet to take in.
func choose(shelves [len(tiers)][]head, from, to int64, maxPoints int) (chosen []head) {
	base := len(tiers) - 1
	for ; base > 0; base-- {
		coarse, fine := overlapping(shelves[base], from, to), shelves[base-1]
		if len(coarse) == 0 {
			continue
		}
		reaches := len(fine) > 0 && (fine[0].start <= from || fine[0].start < coarse[0].end && isFirst(shelves[base], coarse[0]))
		if span := coarse[len(coarse)-1].end - coarse[0].start; !reaches || span >= int64(maxPoints)*int64(tiers[base].step/time.Second) {
			break
		}
	}
	for tier := base; tier >= 0; tier-- {
		if chosen = append(chosen, overlapping(shelves[tier], from, to)...); len(chosen) > 0 {
			from = chosen[len(chosen)-1].end
		}
	}
	return chosen
}

// isFirst reports whether nothing was sampled just before a frame, as at the founding of the cell.
func isFirst(heads []head, h head) bool {
	at := firstFrom(heads, h.start)
	return at == 0 || heads[at-1].end < h.start
}

func overlapping(heads []head, from, to int64) []head {
	if from >= to {
		return nil
	}
	first := firstFrom(heads, from)
	if first > 0 && heads[first-1].end > from {
		first--
	}
	return heads[first:firstFrom(heads, to)]
}

// momentsOf leaves out the frames before the first and after the last that have the subject.
func momentsOf(ctx context.Context, read Reader, s Subject, heads []head) (moments []moment, err error) {
	for len(heads) > 0 {
		first := heads[0]
		count := slices.IndexFunc(heads, func(h head) bool { return h.shelf != first.shelf || h.parts != first.parts })
		if count < 0 {
			count = len(heads)
		}
		run, part := heads[:count], s.part(first.parts)
		found, err := read(ctx, first.partKey(first.parts, part, first.start), first.partKey(first.parts, part, run[count-1].start+1))
		if err != nil {
			return nil, err
		}
		for key, packed := range found {
			at := firstFrom(run, startOf(key))
			if run[at].start != startOf(key) {
				continue
			}
			m := moment{head: run[at]}
			if err := unpack(packed, func(other Subject) bool { return other == s }, func(_ Subject, r *row) { m.row = new(*r) }); err != nil {
				return nil, err
			}
			if m.row != nil || len(moments) > 0 {
				moments = append(moments, m)
			}
		}
		heads = heads[count:]
	}
	for len(moments) > 0 && moments[len(moments)-1].row == nil {
		moments = moments[:len(moments)-1]
	}
	return moments, nil
}

// stepFor returns, in seconds, the shortest round step that is a multiple of every frame's and makes few enough points.
func stepFor(moments []moment, maxPoints int) int64 {
	const minute, hour, day = 60, 3600, 86400
	var longest int64
	for _, m := range moments {
		longest = max(longest, m.end-m.start)
	}
	suits := func(step int64) bool {
		return step >= longest && moments[len(moments)-1].start/step-moments[0].start/step < int64(maxPoints)
	}
	for _, step := range [...]int64{5, 10, 30, minute, 2 * minute, 5 * minute, 10 * minute, 30 * minute, hour, 2 * hour, 3 * hour, 6 * hour, 12 * hour} {
		if suits(step) {
			return step
		}
	}
	step := int64(day)
	for !suits(step) {
		step *= 2
	}
	return step
}

func resample(moments []moment, maxPoints int) *api.Series {
	if len(moments) == 0 {
		return &api.Series{Step: durationpb.New(MinStep)}
	}
	step := stepFor(moments, maxPoints)
	series := &api.Series{Step: durationpb.New(time.Duration(step) * time.Second)}
	for at := moments[0].start / step * step; len(moments) > 0; at += step {
		var mean row
		var sampled int64
		for ; len(moments) > 0 && moments[0].start < at+step; moments = moments[1:] {
			if sampled += moments[0].sampled; moments[0].row != nil {
				mean.add(moments[0].row, moments[0].sampled)
			}
		}
		point := &api.Point{Gap: true}
		if sampled > 0 {
			mean.divide(sampled)
			point = mean.point()
		}
		point.At = timestamppb.New(time.Unix(at, 0))
		series.Points = append(series.Points, point)
	}
	return series
}

func (r *row) point() *api.Point {
	point := &api.Point{Prod: r.level(prod), NonProd: r.level(nonProd)}
	if r[capacity]|r[capacity+1] != 0 {
		point.Capacity, point.Lent, point.Borrowed = r.pair(capacity).Resources(), r.pair(lent).Resources(), r.pair(borrowed).Resources()
	}
	return point
}

func (r *row) level(from int) *api.Level {
	level := &api.Level{
		Limit: r.pair(from + limit).Resources(), Reservation: r.pair(from + reservation).Resources(),
		Tasks: float64(r[from+tasks]) / oneTask, MeasuredTasks: float64(r[from+measured]) / oneTask,
	}
	if level.Tasks == 0 || level.MeasuredTasks > 0 {
		level.Usage = r.pair(from + used).Resources()
	}
	return level
}

// Latest keeps the latest stored frame at hand.
type Latest struct {
	mu    sync.Mutex
	start int64
	frame *Frame
}

// Frame returns nil if none has started since a time.
func (l *Latest) Frame(ctx context.Context, read Reader, since time.Time) (*Frame, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := checkFormat(ctx, read); err != nil {
		return nil, err
	}
	heads, err := shelf{details, 0}.heads(ctx, read, since.Unix())
	for _, h := range slices.Backward(heads) {
		if h.start == l.start {
			return l.frame, nil
		}
		frame := newFrame()
		if whole, err := h.addTo(ctx, read, frame, 1); err != nil {
			return nil, err
		} else if whole {
			l.start, l.frame = h.start, frame
			return frame, nil
		}
	}
	return nil, err
}
