// Package throttle bounds what callers can make a master hold and do, each of them and all together.
package throttle

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
)

// retryWait is the least that a refused caller is asked to wait.
const retryWait = 50 * time.Millisecond

// Resource is something that a call holds until it ends.
type Resource int

// The resources.
const (
	Calls Resource = iota
	// Streams are calls that may stay open for as long as their caller likes.
	Streams
	// Bytes are those of requests.
	Bytes
	resources
)

func (r Resource) String() string { return [...]string{"calls", "streams", "bytes"}[r] }

func (r Resource) describe(amount int64) string {
	switch r {
	case Streams:
		return fmt.Sprint(amount, " open streams")
	case Bytes:
		return cell.FormatSize(amount) + " of requests in progress"
	}
	return fmt.Sprint(amount, " calls in progress")
}

// Amounts holds a quantity of each resource.
type Amounts [resources]int64

// Limits are those of one Pool.
type Limits struct {
	// Rate is calls a second for each caller, who may save up Burst of them.
	Rate, Burst int
	Each, InAll Amounts
	// Assured is what a caller can have even past InAll, so that those who ask for much cannot shut out those who ask for little.
	Assured Amounts
}

// Pool keeps the accounts of one sort of caller.
type Pool struct {
	limits  Limits
	refused func(limit string)

	mu       sync.Mutex
	accounts map[string]*account
	held     Amounts
	// sweepAt is the number of accounts at which the idle ones are next dropped.
	sweepAt int
}

type account struct {
	// caller is the subject of a sentence.
	caller string
	bucket *rate.Limiter
	held   Amounts
	holds  int
}

// NewPool returns a pool that tells refused the name of each limit that is met.
func NewPool(limits Limits, refused func(limit string)) *Pool {
	return &Pool{limits: limits, refused: refused, accounts: map[string]*account{}}
}

// Hold is what one call, or one connection, has taken from its caller's account. It must be closed.
type Hold struct {
	pool    *Pool
	account *account
	held    Amounts
	closed  bool
}

// Admit counts a call against its caller's rate and calls in progress.
func (p *Pool) Admit(caller string) (*Hold, error) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	hold := p.open(caller, now)
	err := hold.take(Calls, 1)
	if err == nil && !hold.account.bucket.AllowN(now, 1) {
		p.refused("rate")
		err = api.Busy(retryWait, fmt.Sprintf("%s is over the limit of %d calls a second", caller, p.limits.Rate))
	}
	if err != nil {
		hold.close()
		return nil, err
	}
	return hold, nil
}

// Open returns an empty hold.
func (p *Pool) Open(caller string) *Hold {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open(caller, time.Now())
}

func (p *Pool) open(caller string, now time.Time) *Hold {
	a := p.accounts[caller]
	if a == nil {
		if len(p.accounts) >= p.sweepAt {
			maps.DeleteFunc(p.accounts, func(_ string, a *account) bool {
				return a.holds == 0 && a.bucket.TokensAt(now) >= float64(p.limits.Burst)
			})
			p.sweepAt = 2*len(p.accounts) + 64
		}
		a = &account{caller: caller, bucket: rate.NewLimiter(rate.Limit(p.limits.Rate), p.limits.Burst)}
		p.accounts[caller] = a
	}
	a.holds++
	return &Hold{pool: p, account: a}
}

// Take adds to the hold, or returns the refusal for its caller.
func (h *Hold) Take(r Resource, amount int64) error {
	h.pool.mu.Lock()
	defer h.pool.mu.Unlock()
	return h.take(r, amount)
}

func (h *Hold) take(r Resource, amount int64) error {
	p, wanted := h.pool, h.account.held[r]+amount
	var refusal string
	switch {
	case h.closed:
		return nil
	case wanted > p.limits.Each[r]:
		refusal = fmt.Sprintf("%s is at the limit of %s", h.account.caller, r.describe(p.limits.Each[r]))
	case wanted > p.limits.Assured[r] && p.held[r]+amount > p.limits.InAll[r]:
		refusal = fmt.Sprintf("the master is at its limit of %s, past which each caller may have %s", r.describe(p.limits.InAll[r]), r.describe(p.limits.Assured[r]))
	default:
		h.add(r, amount)
		return nil
	}
	p.refused(r.String())
	if r == Streams || amount > p.limits.Each[r] { // Waiting would not help.
		return status.Error(codes.ResourceExhausted, refusal)
	}
	return api.Busy(retryWait, refusal)
}

func (h *Hold) add(r Resource, amount int64) {
	h.held[r] += amount
	h.account.held[r] += amount
	h.pool.held[r] += amount
}

// Return gives back up to that amount.
func (h *Hold) Return(r Resource, amount int64) {
	h.pool.mu.Lock()
	defer h.pool.mu.Unlock()
	h.add(r, -min(amount, h.held[r]))
}

// Close gives back everything.
func (h *Hold) Close() {
	h.pool.mu.Lock()
	defer h.pool.mu.Unlock()
	h.close()
}

func (h *Hold) close() {
	if !h.closed {
		for r := range resources {
			h.add(r, -h.held[r])
		}
		h.account.holds--
		h.closed = true
	}
}
