package borgmaster

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/usage"
	"borgcell/cell"
	"borgcell/quota"
	"borgcell/state"
)

const (
	// machinesPerLook bounds how long a sample holds up commits, and machinesPerAsking how many reports it holds in memory.
	machinesPerLook, machinesPerAsking = 16, 512
	// A new leader takes no sample for this long while it has yet to hear from some machines, which would show as a dip.
	settlingTime = 15 * time.Second
	// bookingTime is for each meter. It keeps what usage adds to the log at a hundred records a second.
	bookingTime = 10 * time.Millisecond
	// liveTasks is the size up to which a cell is measured anew for each question.
	liveTasks = 10_000
)

// sampleUsage asks every machine's master what its tasks use.
func (r *replica) sampleUsage(ctx context.Context) *usage.Sample {
	sample := usage.NewSample()
	for asked := range slices.Chunk(r.namesOfMachines(), machinesPerAsking) {
		reports := r.usageOf(ctx, asked)
		for some := range slices.Chunk(asked, machinesPerLook) {
			r.view.Read(func(view *state.Cell) {
				for _, name := range some {
					if m := view.Machine(name); m != nil {
						sample.Add(view, m, reports[name])
					}
				}
			})
		}
	}
	return sample
}

// presentUsage returns what every job and machine uses: see usage.Frame.Of. In a large cell that is the leader's last
// sample, which is up to a step old and costs next to nothing. It must not be called while the view is being read.
func (r *replica) presentUsage(ctx context.Context) (*usage.Frame, error) {
	var small bool
	var step time.Duration
	r.view.Read(func(view *state.Cell) {
		small, step = view.PlacementCount()+view.MachineCount() <= liveTasks, usage.Step(view)
	})
	if small {
		return r.sampleUsage(ctx).Finish(nil), nil
	}
	return r.latestUsage.Frame(ctx, r.member.ReadAnnex, time.Now().Add(-3*step-settlingTime))
}

// sampler is the leader's record of usage: series in the store's annex, and what was used in the meters.
type sampler struct {
	*term
	began time.Time
	// recorder is nil until it has been opened, and after a failure.
	recorder *usage.Recorder
	// unbooked is what has been used since booked, and is not in the meters yet.
	unbooked  state.Tally
	booked    time.Time
	complaint string
}

func (t *term) recordUsage(ctx context.Context) error {
	s := &sampler{term: t, began: time.Now(), unbooked: state.Tally{}}
	for ctx.Err() == nil {
		next, err := s.take(ctx)
		if err != nil && pause(ctx, upkeepInterval) && err.Error() != s.complaint {
			s.complaint = err.Error()
			t.log.Warn("usage is not being recorded", "error", err)
		}
		pause(ctx, min(time.Until(next), time.Minute))
	}
	return ctx.Err()
}

// take returns when the next sample is due.
func (s *sampler) take(ctx context.Context) (next time.Time, err error) {
	var step time.Duration
	s.view.Read(func(view *state.Cell) { step = usage.Step(view) })
	now := time.Now()
	if s.recorder == nil {
		if s.recorder, err = usage.Open(ctx, s.member.ReadAnnex, s.writer.WriteAnnex); status.Code(err) == codes.FailedPrecondition {
			return now.Add(time.Minute), err
		} else if err != nil {
			return now.Add(step), err
		}
	}
	start, end, due := s.recorder.Due(now, step)
	if !due {
		return end, nil
	}
	sample := s.sampleUsage(ctx)
	if sample.Silent > 0 && now.Sub(s.began) < settlingTime {
		return time.Now().Add(step / 5), nil
	}
	// The frame is stored first: that tells the next leader not to count this step again.
	used := state.Tally{}
	frame := sample.Finish(func(spec *cell.JobSpec, amount cell.Amount) {
		var accrued quota.Accrual
		accrued.Used.Add(amount, end.Sub(start).Milliseconds())
		used.Add(state.MeterKeyOf(spec), accrued)
	})
	if s.headroom.low.Load() {
		return end, nil
	} else if err := s.recorder.Append(ctx, frame, start, end); err != nil {
		s.recorder = nil
		return end, err
	}
	for key, accrued := range used {
		s.unbooked.Add(key, *accrued)
	}
	if end.Sub(s.booked) >= time.Duration(len(s.unbooked))*bookingTime || end.Equal(end.Truncate(time.Hour)) {
		s.booked = end
		return end, s.book(ctx)
	}
	return end, nil
}

// book fails only as the term ends.
func (s *sampler) book(ctx context.Context) error {
	unbooked := s.unbooked
	s.unbooked = state.Tally{}
	for some := range slices.Chunk(slices.Collect(maps.Keys(unbooked)), batchRecords/2) {
		err := s.do(ctx, "", func(tx *state.Tx) error {
			for _, key := range some {
				tx.Accrue(key, unbooked[key])
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
