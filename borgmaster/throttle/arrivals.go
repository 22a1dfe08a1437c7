package throttle

import (
	"sync"
)

// Arrivals charges a connection's caller for requests that are still on their way in. A server
// hears nothing of a request until all of it is in memory, so their bytes are counted off the wire.
type Arrivals struct {
	mu      sync.Mutex
	awaited map[*Arrival]struct{}
	// hold is open while any request is awaited.
	hold *Hold
}

// Arrival is one request that is awaited.
type Arrival struct {
	of    *Arrivals
	abort func(refusal error)
}

// Await has what the connection reads charged to the caller of a call, until Done. If that goes over a
// limit, every awaited request is aborted, since there is no telling which of them are the large ones.
func (a *Arrivals) Await(call *Hold, abort func(refusal error)) *Arrival {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.awaited == nil {
		a.awaited = map[*Arrival]struct{}{}
	}
	if len(a.awaited) == 0 {
		a.hold = call.pool.Open(call.account.caller)
	}
	arrival := &Arrival{of: a, abort: abort}
	a.awaited[arrival] = struct{}{}
	return arrival
}

// Done ends the wait, for a request that took about that many bytes on the wire.
func (r *Arrival) Done(bytes int64) {
	a := r.of
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, awaited := a.awaited[r]; !awaited {
		return
	}
	if delete(a.awaited, r); len(a.awaited) == 0 {
		a.hold.Close()
	} else {
		a.hold.Return(Bytes, bytes)
	}
}

func (a *Arrivals) count(bytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.awaited) == 0 {
		return
	}
	if refusal := a.hold.Take(Bytes, bytes); refusal != nil {
		for arrival := range a.awaited {
			go arrival.abort(refusal) // Not in the connection's reader, which it may need.
		}
		clear(a.awaited)
		a.hold.Close()
	}
}
