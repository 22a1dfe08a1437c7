package state

import (
	"context"
	"slices"
	"sync"

	"borgcell/cell/api"
)

// Commit is one entry of the change feed. The feed is a linked list, so each
// reader goes at its own pace and what all have read is collected.
type Commit struct {
	Position *api.Position
	*Changes

	followed chan struct{}
	next     *Commit
}

// Followed is closed once there is a later commit. Holding it does not hold on to the feed.
func (c *Commit) Followed() <-chan struct{} { return c.followed }

// Next returns nil while c is the latest.
func (c *Commit) Next() *Commit {
	select {
	case <-c.followed:
		return c.next
	default:
		return nil
	}
}

// View is the committed cell, shared by all who only read it, and the head of the feed.
type View struct {
	mu            sync.RWMutex
	cell          *Cell
	head          *Commit
	accessChanged chan struct{}
}

// NewView takes over a cell that stands at position.
func NewView(c *Cell, position *api.Position) *View {
	return &View{cell: c, accessChanged: make(chan struct{}), head: &Commit{Position: position, Changes: &Changes{}, followed: make(chan struct{})}}
}

// Publish shows readers changes that are durable.
func (v *View) Publish(changes *Changes, position *api.Position) {
	v.mu.Lock()
	defer v.mu.Unlock()
	access := false
	for _, record := range changes.Records {
		access = access || v.cell.endsCredentials(record)
		v.cell.apply(record)
		access = access || record.GetUser() != nil || record.GetOwner() != nil || record.Deleted && (record.GetMachine() != nil || record.GetToken() != nil)
	}
	if access {
		close(v.accessChanged)
		v.accessChanged = make(chan struct{})
	}
	previous := v.head
	v.head = &Commit{Position: position, Changes: changes, followed: make(chan struct{})}
	previous.next = v.head
	close(previous.followed)
}

// Read shows the cell to read, and returns the commit that it stood at. Commits wait
// for read to return. It may keep records, but not a Job or a Machine.
func (v *View) Read(read func(*Cell)) *Commit {
	v.mu.RLock()
	defer v.mu.RUnlock()
	read(v.cell)
	return v.head
}

// AccessChanged returns a channel that is closed when somebody may next have lost a right.
func (v *View) AccessChanged() <-chan struct{} {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.accessChanged
}

// Head returns the latest commit.
func (v *View) Head() *Commit { return v.Read(func(*Cell) {}) }

// Copy returns a private copy of the cell, and the commit from which to keep it current.
func (v *View) Copy() (*Cell, *Commit) {
	var records []*Record
	head := v.Read(func(c *Cell) { records = c.Records() })
	return FromRecords(records), head
}

// Await returns once the view has reached a sequence.
func (v *View) Await(ctx context.Context, sequence uint64) error {
	for head := v.Head(); head.Position.Sequence < sequence; head = v.Head() {
		select {
		case <-head.followed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// DropSoft removes the soft records, which hold only for the leader that found them out. Nobody else may be publishing.
func (v *View) DropSoft() {
	var records []*Record
	head := v.Read(func(c *Cell) { records = c.Records() })
	soft := slices.Clone(slices.DeleteFunc(records, func(r *Record) bool { return !r.Soft() }))
	for _, record := range soft {
		record.Deleted = true
	}
	v.Publish(&Changes{Records: soft}, head.Position)
}
