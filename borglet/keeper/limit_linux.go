package keeper

import "time"

// enforceLimit sets a running launch's timer for its time limit. It goes by the
// record alone, so that a keeper that adopts the launch keeps the same deadlines.
func (k *keeper) enforceLimit(l *launch) {
	switch {
	case l.Verdict != nil:
		k.kill(l)
	case l.Limit.Time == 0 || l.Stopped:
	case l.TimedOutMS != 0:
		k.killAfter(l, remaining(l.Limit.Grace, l.TimedOutMS))
	default:
		k.after(l, remaining(l.Limit.Time, l.StartedMS), func() {
			if l.End == nil && !l.Stopped {
				l.TimedOutMS = time.Now().UnixMilli()
				l.terminate()
				k.killAfter(l, l.Limit.Grace)
			}
		})
	}
}

// remaining is never more than span, even if the clock has been set back.
func remaining(span time.Duration, sinceMS int64) time.Duration {
	return span - max(time.Since(time.UnixMilli(sinceMS)), 0)
}
