package operate

import (
	"cmp"
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
)

const (
	// A cell that has not answered yet is probably not there, so say so soon.
	firstContactPatience = 2500 * time.Millisecond
	// One that has is probably restarting.
	outagePatience = time.Minute
	// Masters that answer without a leader soon have one, unless too many are down.
	electionPatience = 8 * time.Second
	busyPatience     = time.Minute
	retryPause       = 100 * time.Millisecond
)

func (s *Session) answered() {
	s.answers.Add(1)
	if s.lost.CompareAndSwap(true, false) {
		s.Console.Say("The cell answers again.")
	}
}

// persist repeats attempt while the cell is busy or out of reach, until patience runs out.
func (s *Session) persist(ctx context.Context, attempt func() error) error {
	backoff := client.Backoff{Patience: busyPatience}
	for {
		err := s.outlastOutage(ctx, attempt)
		if _, busy := api.RetryAfter(err); !busy {
			return err
		}
		if s.slowed.CompareAndSwap(false, true) {
			s.Console.Say("The cell is busy: %s. Trying again for up to %s.", exit.Message(err), console.Span(busyPatience))
		}
		if !backoff.Wait(ctx, err) {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
}

// outlastOutage repeats attempt until it ends in anything but UNAVAILABLE, or patience runs out.
func (s *Session) outlastOutage(ctx context.Context, attempt func() error) error {
	outageBegan := time.Now()
	var leaderless string
	var leaderlessAt time.Time
	for first := true; ; first = false {
		began, answers := time.Now(), s.answers.Load()
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if status.Code(err) != codes.Unavailable {
			if err == nil {
				s.answered()
			}
			return err
		}
		cause, lasting := outageCause(status.Convert(err).Message())
		// A stream can be healthy and quiet: no attempt to connect takes this long.
		wasConnected := time.Since(began) > api.KeepaliveTimeout
		patience := firstContactPatience
		if s.answers.Load() > 0 || wasConnected {
			patience = outagePatience
			if first || wasConnected || s.answers.Load() != answers {
				outageBegan = time.Now()
			}
		}
		// A master that says why it cannot answer explains more than the others that are then tried in vain.
		if fromRunningMaster(cause) {
			leaderless, leaderlessAt = cause, time.Now()
		}
		if time.Since(leaderlessAt) < firstContactPatience {
			cause, patience = leaderless, max(patience, electionPatience)
		}
		unreachable := exit.Errorf(exit.Unreachable, "cannot reach the cell%s: %s", s.where(), cause)
		if lasting || time.Since(outageBegan) > patience {
			return unreachable
		}
		if patience == outagePatience && s.lost.CompareAndSwap(false, true) {
			s.Console.Say("Lost the cell%s: %s. Trying again for up to %s; running tasks are not affected.", s.where(), cause, console.Span(patience))
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			if patience != outagePatience && exit.Code(context.Cause(ctx)) == exit.TimedOut {
				return unreachable
			}
			return context.Cause(ctx)
		}
	}
}

// outageCause puts gRPC's account of a failed connection in plain words, and
// says whether trying again is pointless. gRPC keeps only the text of the cause.
func outageCause(message string) (cause string, lasting bool) {
	for _, known := range []struct {
		sign, cause string
		lasting     bool
	}{
		{"unknown authority", "the master there belongs to another cell than your credentials", true},
		{"another cell than the token", "the master there belongs to another cell than the token", true},
		{"expired or is not yet valid", "its certificate is not valid at this time: check this computer's clock", true},
		{"remote error: tls", "the master there does not accept your credentials", true},
		{"x509:", "what answers there is not a master of this cell", true},
		{"does not look like a TLS handshake", "what answers there is not a borgmaster", true},
		{"refused", "connection refused (is the borgmaster running?)", false},
		{"no such host", "no such host", false},
		{"deadline exceeded", "it does not answer", false},
		{"i/o timeout", "it does not answer", false},
		{"keepalive ping failed", "it stopped answering", false},
		{"error reading from server", "the connection broke", false},
		{"connection reset", "the connection broke", false},
		{"handshake failed: EOF", "the connection broke", false},
		{"transport is closing", "the connection broke", false},
	} {
		if strings.Contains(message, known.sign) {
			return known.cause, known.lasting
		}
	}
	return strings.TrimSuffix(message, "."), false
}

// fromRunningMaster reports whether the cause of an outage is a master's own word on why it cannot answer.
func fromRunningMaster(cause string) bool {
	return cause == api.NoMajority || cause == api.ChangingLeader || cause == api.CatchingUp
}
