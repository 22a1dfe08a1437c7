package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"borgcell/cell"
)

func withDefaults(check *cell.HealthCheck) *cell.HealthCheck {
	return (&cell.JobSpec{Health: check}).WithDefaults("").Health
}

var errRefused = errors.New("refused")

// between makes a probe that fails from one second of a test up to another.
func between(from, to int, failure error) func(context.Context, time.Duration) error {
	return func(_ context.Context, at time.Duration) error {
		if at >= time.Duration(from)*time.Second && at < time.Duration(to)*time.Second {
			return failure
		}
		return nil
	}
}

func TestWhatTheDefaultsMakeOfATask(t *testing.T) {
	healthy := Standing{Healthy: true, Passed: true}
	hang := func(ctx context.Context, _ time.Duration) error {
		<-ctx.Done()
		return ctx.Err()
	}
	for name, c := range map[string]struct {
		never  bool
		from   Standing
		age    time.Duration
		result func(context.Context, time.Duration) error
		want   []string
	}{
		"one that is ready at once":       {result: between(0, 0, nil), want: []string{"0s healthy"}},
		"one that takes a minute":         {result: between(0, 60, errRefused), want: []string{"1s refused", "1m0s healthy"}},
		"one that never starts":           {result: between(0, 999, errRefused), want: []string{"1s refused", "5m0s refused, given up"}},
		"two failures are forgiven":       {from: healthy, result: between(10, 14, errRefused)},
		"three are not, and two mend it":  {from: healthy, result: between(10, 20, errRefused), want: []string{"14s refused", "22s healthy"}},
		"one that stays unwell":           {from: healthy, result: between(10, 999, errRefused), want: []string{"14s refused", "44s refused, given up"}},
		"one that hangs":                  {from: healthy, result: hang, want: []string{"9s no answer within 3s", "39s no answer within 3s, given up"}},
		"one that is never restarted":     {never: true, from: healthy, result: between(10, 400, errRefused), want: []string{"14s refused", "6m42s healthy"}},
		"probes that could not be made":   {from: healthy, result: between(0, 50, ErrUndecided)},
		"unless that lasts":               {from: healthy, result: between(0, 70, ErrUndecided), want: []string{"1m4s it could not be probed", "1m12s healthy"}},
		"a slow start that nobody saw":    {age: time.Hour, result: between(0, 0, nil), want: []string{"0s healthy"}},
		"a recovery that nobody saw":      {from: Standing{Passed: true, Saw: "refused"}, age: time.Hour, result: between(0, 0, nil), want: []string{"2s healthy"}},
		"patience is not renewed by that": {from: Standing{Passed: true, Saw: "refused"}, age: 20 * time.Second, result: between(0, 999, errRefused), want: []string{"10s refused, given up"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
				defer cancel()
				began := time.Now()
				c.from.Since = began.Add(-c.age)
				var got []string
				Watch(ctx, withDefaults(&cell.HealthCheck{NeverRestart: c.never}), c.from,
					func(ctx context.Context) error { return c.result(ctx, time.Since(began)) },
					func(now Standing) {
						words := now.Saw
						if now.Healthy {
							words += "healthy"
						} else if now.GivenUp {
							words += ", given up"
						}
						got = append(got, fmt.Sprint(time.Since(began).Truncate(time.Second), " ", words))
					})
				if !slices.Equal(got, c.want) {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}
