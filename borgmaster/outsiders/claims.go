package outsiders

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/schedulers/protocol"
	"borgcell/state"
)

const (
	// claimsPerTurn is what a built-in scheduler sends at once, so that others wait no longer behind an outside one.
	claimsPerTurn = 512
	maxVictims    = 100_000
)

// Commit runs a command in the commit loop, and returns once its outcome is durable.
type Commit func(command func(*state.Tx) error) error

// Claim decides a scheduler's claims. After an error, some may have been granted.
func (r *Registry) Claim(ctx context.Context, name string, claims []*protocol.Claim, commit Commit) (verdicts protocol.Verdicts, err error) {
	victims := 0
	for _, claim := range claims {
		victims += len(claim.Victims)
	}
	if len(claims) > protocol.MaxClaims || victims > maxVictims {
		return verdicts, status.Errorf(codes.InvalidArgument, "a request has at most %d claims and %d victims, and this has %d and %d", protocol.MaxClaims, maxVictims, len(claims), victims)
	}
	s := r.named(name)
	if err := s.claims.take(ctx); err != nil {
		return verdicts, err
	}
	defer s.claims.release()
	for len(claims) > 0 && err == nil {
		err = commit(func(tx *state.Tx) error {
			for later := max(len(claims)-claimsPerTurn, 0); len(claims) > later; {
				claims = verdicts.Grant(tx, name, claims)
			}
			return nil
		})
	}
	if err == nil {
		s.note(verdicts)
	}
	return verdicts, err
}

func (s *scheduler) note(verdicts protocol.Verdicts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.granted, s.refused, s.lastClaim = s.granted+uint32(verdicts.Placed), s.refused+uint32(verdicts.Conflicts), time.Now()
	for _, refusal := range verdicts.Refusals {
		if s.lastRefusal = refusal.Text(); refusal.Cause != "gang" { // Or a later one may say what the gang was refused for.
			break
		}
	}
}
