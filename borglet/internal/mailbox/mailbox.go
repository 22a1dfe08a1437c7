// Package mailbox is a queue whose senders never wait, and whose one receiver
// takes everything that has gathered, so that work batches itself under load.
package mailbox

import "sync"

// Box is a queue of T.
type Box[T any] struct {
	mu      sync.Mutex
	arrived sync.Cond
	items   []T
	closed  bool
}

// New returns an empty box.
func New[T any]() *Box[T] {
	box := &Box[T]{}
	box.arrived.L = &box.mu
	return box
}

// Put adds an item, and reports false if the box is closed.
func (b *Box[T]) Put(item T) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.items = append(b.items, item)
		b.arrived.Signal()
	}
	return !b.closed
}

// Take waits for items and returns them all, or nil once the box is closed and empty.
func (b *Box[T]) Take() []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.items) == 0 && !b.closed {
		b.arrived.Wait()
	}
	items := b.items
	b.items = nil
	return items
}

// Close refuses further items. Those already put can still be taken.
func (b *Box[T]) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.arrived.Signal()
}
