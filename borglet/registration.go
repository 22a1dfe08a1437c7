package borglet

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"

	"borgcell/borglet/enrol"
	"borgcell/cell/api"
)

const (
	// maxRegisterDelay bounds the wait between attempts to tell the cell a new address.
	maxRegisterDelay = 10 * time.Second
	// unpolledFor is how long a machine hears from no master before it asks whether the cell still knows it.
	unpolledFor = 30 * time.Second
)

// announce tells the cell where the machine is, given the address that it last registered.
// Only the first time does it wait for a master.
func (b *Borglet) announce(ctx, lifetime context.Context, registered string) error {
	// With no host given, the master uses the one that the call comes from, which may have changed.
	host, _, _ := net.SplitHostPort(b.address)
	due := b.address != registered || b.config.Join != "" || b.config.Ephemeral || host == "" || net.ParseIP(host).IsUnspecified()
	if registered == "" {
		if err := b.register(ctx, b.config.Join); err != nil {
			return err
		}
		due = false
	}
	b.background.Go(func() {
		if due {
			b.keepRegistering(lifetime)
		}
		b.registerWhileUnpolled(lifetime, unpolledFor)
	})
	return nil
}

// register stops the tasks of a machine that the cell has dismissed, since nobody else ever would.
func (b *Borglet) register(ctx context.Context, token string) error {
	a, request := b.agent, &api.RegisterRequest{Token: token, Address: b.address}
	if err := a.ask(func() { request.Incarnation = a.position.GetIncarnation() }); err != nil {
		return err
	}
	reply, err := enrol.Register(ctx, b.masters, request)
	if err != nil {
		return err
	}
	if reply.Dismissal != "" {
		a.do(func() {
			for _, t := range a.tasks {
				a.orderStop(t, "its machine was forgotten")
			}
		})
		return enrol.Dismissal(reply)
	}
	return b.amend(func(e *enrolment) bool {
		changed := e.Cell != reply.Cell || e.Address != b.address
		e.Cell, e.Address = reply.Cell, b.address
		return changed
	})
}

// keepRegistering goes on until the cell has admitted the machine, or refused it.
func (b *Borglet) keepRegistering(ctx context.Context) {
	for delay := 100 * time.Millisecond; !b.tryRegistering(ctx, b.config.Join) && sleep(ctx, delay); {
		delay = min(2*delay, maxRegisterDelay)
	}
}

// registerWhileUnpolled finds out that the machine was forgotten, or that its address has changed.
// It shows no token, which would undo an operator's `forget`.
func (b *Borglet) registerWhileUnpolled(ctx context.Context, period time.Duration) {
	for {
		polls := b.agent.board.Polls()
		if !sleep(ctx, period+rand.N(period/2)) {
			return
		}
		if b.agent.board.Polls() == polls {
			b.tryRegistering(ctx, "")
		}
	}
}

// tryRegistering reports whether the cell gave its verdict. It logs each problem once.
func (b *Borglet) tryRegistering(ctx context.Context, token string) bool {
	err := b.register(ctx, token)
	if err == nil || ctx.Err() != nil {
		b.registerProblem = ""
		return true
	}
	failure, ok := errors.AsType[*enrol.Error](err)
	refused := ok && failure.Refused()
	switch {
	case err.Error() == b.registerProblem:
	case refused:
		b.log.Error("the cell no longer knows this machine: start the borglet with a new token to join again", "error", err)
	default:
		b.log.Warn("could not tell the cell this machine's address; trying on", "address", b.address, "error", err)
	}
	b.registerProblem = err.Error()
	return refused
}
