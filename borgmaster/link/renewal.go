package link

import (
	"context"
	"crypto/x509"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
)

const (
	renewTimeout = 30 * time.Second
	// The wait between attempts doubles from the first to the last.
	firstRenewDelay = 250 * time.Millisecond
	lastRenewDelay  = 10 * time.Minute
	// failuresToShow is how many attempts in a row must fail before operators are told.
	failuresToShow = 3
)

// renewal keeps a machine's certificate fresh for as long as one connection lasts.
type renewal struct {
	link    *link
	borglet api.BorgletClient
	// shown is the certificate of the handshake, which a renewal does not repeat.
	shown    *x509.Certificate
	standing atomic.Pointer[cell.CertificateStanding]
	running  atomic.Bool
	// told is the standing that was last handed out.
	told *cell.CertificateStanding
}

func newRenewal(l *link, borglet api.BorgletClient, stream api.Borglet_PollClient) *renewal {
	machine, _ := peer.FromContext(stream.Context()) // An open stream has one.
	r := &renewal{link: l, borglet: borglet, shown: machine.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0]}
	r.standing.Store(&cell.CertificateStanding{ExpiresMs: r.shown.NotAfter.UnixMilli()})
	return r
}

// review begins a renewal if one is due, and returns how things stand.
func (r *renewal) review(ctx context.Context) *cell.CertificateStanding {
	idle := !r.running.Load() // Read first, so that a renewal that has just ended is not repeated.
	if r.told = r.standing.Load(); idle && identity.RenewalDue(time.UnixMilli(r.told.ExpiresMs)) {
		r.running.Store(true)
		go r.run(ctx)
	}
	return r.told
}

func (r *renewal) hasNews() bool { return r.told != r.standing.Load() }

func (r *renewal) run(ctx context.Context) {
	defer r.running.Store(false)
	for failures, delay := 1, firstRenewDelay; ; failures, delay = failures+1, min(2*delay, lastRenewDelay) {
		// To the second, as certificates have it, and never later than the new one's.
		expires := time.Now().Add(identity.Lifetime).Truncate(time.Second)
		err := r.attempt(ctx)
		if err == nil {
			r.announce(&cell.CertificateStanding{ExpiresMs: expires.UnixMilli()})
			return
		}
		if failures >= failuresToShow {
			r.announce(&cell.CertificateStanding{ExpiresMs: r.standing.Load().ExpiresMs, Problem: Cause(err)})
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return
		}
	}
}

func (r *renewal) attempt(ctx context.Context) error {
	certificate, err := r.link.shard.Authority.Renew(r.shown)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	_, err = r.borglet.Renew(ctx, &api.RenewMachineRequest{Certificate: certificate})
	return err
}

func (r *renewal) announce(standing *cell.CertificateStanding) {
	r.standing.Store(standing)
	r.link.wake()
}
