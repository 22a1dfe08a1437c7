// Package templates keeps the templated files of a task up to date with the addresses that polls bring.
package templates

import (
	"maps"
	"sync"

	"borgcell/cell"
	"borgcell/cell/api"
)

// Lists is the healthy tasks of jobs, by owner/job, as one stream of polls has told them. It is never changed.
type Lists map[string]cell.Endpoints

// After returns the lists as a request leaves them.
func (l Lists) After(request *api.PollRequest) Lists {
	if len(request.Addresses) == 0 && len(request.Unlisted) == 0 {
		return l
	}
	next := Lists{}
	maps.Copy(next, l)
	for _, job := range request.Unlisted {
		delete(next, job)
	}
	for _, change := range request.Addresses {
		next[change.Job] = next[change.Job].After(change)
	}
	return next
}

func same(a, b cell.Endpoints) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

// Board holds the lists of whichever stream was obeyed last. They are not stored: the files are, and the first poll brings them again.
type Board struct {
	mu      sync.Mutex
	lists   Lists
	changed chan struct{}
}

// Post replaces the lists.
func (b *Board) Post(lists Lists) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed != nil && !maps.EqualFunc(b.lists, lists, same) {
		close(b.changed)
		b.changed = nil
	}
	b.lists = lists
}

// read returns the lists of some jobs, or nil if any has yet to come, and a channel that is closed when that may have changed.
func (b *Board) read(jobs []string) (Lists, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	lists := Lists{}
	for _, job := range jobs {
		list, known := b.lists[job]
		if !known {
			return nil, b.changed
		}
		lists[job] = list
	}
	return lists, b.changed
}
