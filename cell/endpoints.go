package cell

import (
	"net"
	"slices"
	"strconv"
	"time"
)

const (
	// DefaultStopDelay outlasts an election, so that clients hear of a stop in time even if a master fails just then.
	DefaultStopDelay = 3 * time.Second
	maxStopDelay     = 15 * time.Minute
)

// Port returns the number of the named port, or of the first for "".
func (e *Endpoint) Port(name string) (number uint32, ok bool) {
	for _, port := range e.Ports {
		if port.Name == name || name == "" {
			return port.Number, true
		}
	}
	return 0, false
}

// Address returns HOST:PORT.
func (e *Endpoint) Address(port uint32) string {
	return net.JoinHostPort(e.Host, strconv.FormatUint(uint64(port), 10))
}

// Endpoints is the healthy tasks of a job, by rising index. Neither it nor its items are ever changed.
type Endpoints []*Endpoint

// ChangeTo returns what turns the list into next. An item that is not the very same counts as changed.
func (list Endpoints) ChangeTo(job string, next Endpoints) *AddressChange {
	change := &AddressChange{Job: job}
	for _, e := range next {
		for ; len(list) > 0 && list[0].Index < e.Index; list = list[1:] {
			change.Gone = append(change.Gone, list[0].Index)
		}
		if len(list) == 0 || list[0] != e {
			change.Healthy = append(change.Healthy, e)
		}
		if len(list) > 0 && list[0].Index == e.Index {
			list = list[1:]
		}
	}
	for _, e := range list {
		change.Gone = append(change.Gone, e.Index)
	}
	return change
}

// After returns the list as a change leaves it.
func (list Endpoints) After(change *AddressChange) Endpoints {
	next, healthy := make(Endpoints, 0, len(list)+len(change.Healthy)), change.Healthy
	for _, e := range list {
		for ; len(healthy) > 0 && healthy[0].Index < e.Index; healthy = healthy[1:] {
			next = append(next, healthy[0])
		}
		if _, gone := slices.BinarySearch(change.Gone, e.Index); !gone && (len(healthy) == 0 || healthy[0].Index != e.Index) {
			next = append(next, e)
		}
	}
	return append(next, healthy...)
}

// Empty reports whether nothing has changed.
func (c *AddressChange) Empty() bool { return len(c.Healthy) == 0 && len(c.Gone) == 0 }
