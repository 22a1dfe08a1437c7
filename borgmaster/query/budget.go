package query

import (
	"context"
	"runtime"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// shareOfCores is how much of a busy master all queries together may take in the long run, and burst how far they may get ahead of that.
	shareOfCores = 1.0 / 8
	burst        = time.Second
	// A cell is busy for a while after it has placed tasks at this rate. Otherwise queries may take calmFactor times as much.
	busyPerSecond, busyFor = 1000, time.Second
	calmFactor             = 4
	busyWindow             = 20 * time.Millisecond
	// headStart is how long a query works before it waits for any budget, so that small ones never queue behind large ones.
	headStart = 20 * time.Millisecond
	// longestCharge keeps a wait for another master from counting as work.
	longestCharge = 250 * time.Millisecond
	longestQuery  = time.Minute
	slice         = 2 * time.Millisecond
	rowsPerPace   = 64
)

// Budget bounds the processor time that queries take from scheduling. Its zero value is ready.
type Budget struct {
	start        sync.Once
	microseconds *rate.Limiter

	mu                  sync.Mutex
	lastID              uint64
	lookedAt, busyUntil time.Time
}

// busy goes by the ids that the cell hands out, which a follower sees too.
func (b *Budget) busy(lastID func() uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if elapsed := now.Sub(b.lookedAt); elapsed >= busyWindow {
		id := lastID()
		if id > b.lastID && float64(id-b.lastID) > busyPerSecond*elapsed.Seconds() {
			b.busyUntil = now.Add(busyFor)
		}
		b.lastID, b.lookedAt = id, now
	}
	return now.Before(b.busyUntil)
}

// spend returns how long the spender should now rest.
func (b *Budget) spend(work time.Duration, lastID func() uint64) time.Duration {
	if b == nil {
		return 0
	}
	b.start.Do(func() {
		b.microseconds = rate.NewLimiter(rate.Limit(shareOfCores*1e6*float64(runtime.GOMAXPROCS(0))), int(burst.Microseconds()))
	})
	if !b.busy(lastID) {
		work /= calmFactor
	}
	return b.microseconds.ReserveN(time.Now(), int(work.Microseconds())).Delay()
}

// meter charges one query's work to the budget.
type meter struct {
	budget *Budget
	lastID func() uint64
	since  time.Time
	spent  time.Duration
}

func (m *meter) charge() (rest time.Duration) {
	work := min(time.Since(m.since), longestCharge)
	m.since, m.spent = time.Now(), m.spent+work
	return m.budget.spend(work, m.lastID)
}

// excuse runs what is mostly waiting.
func (m *meter) excuse(wait func() error) error {
	began := time.Now()
	err := wait()
	m.since = m.since.Add(time.Since(began))
	return err
}

func (m *meter) pace(ctx context.Context) error {
	if time.Since(m.since) < slice {
		return nil
	}
	rest := m.charge()
	if m.spent > longestQuery {
		return status.Error(codes.ResourceExhausted, "the query has taken a minute of the master's time: ask about less")
	} else if m.spent < headStart {
		return nil
	}
	return m.excuse(func() error { return sleep(ctx, rest) })
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		runtime.Gosched() // Commits and polls that are ready go first.
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
