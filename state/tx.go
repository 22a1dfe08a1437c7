package state

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// Tx is a series of commands on a cell, each of which sees what the earlier
// ones did. It ends with Commit or Rollback. Errors from commands carry a gRPC
// code, and a message for the user.
type Tx struct {
	*Cell
	now    int64
	actor  string
	lastID uint64

	changes *Changes
	// undo[i] reverses changes.Records[i].
	undo []*Record
}

type savepoint struct {
	records, events int
	lastID          uint64
}

// Begin starts a transaction in which the time is now.
func (c *Cell) Begin(now time.Time) *Tx {
	return &Tx{Cell: c, now: now.UnixMilli(), lastID: c.meta.GetLastId(), changes: &Changes{}}
}

// Now returns the transaction's time.
func (tx *Tx) Now() time.Time { return time.UnixMilli(tx.now) }

// Size returns the number of records changed so far.
func (tx *Tx) Size() int { return len(tx.undo) }

// Run runs one command for a user, or for the cell itself if actor is empty. One that fails leaves no trace.
func (tx *Tx) Run(actor string, command func(*Tx) error) error {
	start := tx.savepoint()
	tx.actor = actor
	err := command(tx)
	tx.actor = ""
	if err != nil {
		tx.rollbackTo(start)
	}
	return err
}

// Try keeps what attempt does only if it returns true.
func (tx *Tx) Try(attempt func() bool) bool {
	start := tx.savepoint()
	if attempt() {
		return true
	}
	tx.rollbackTo(start)
	return false
}

// Commit returns what has to be stored. The cell has already changed.
func (tx *Tx) Commit() *Changes {
	tx.readMeters()
	if tx.lastID != tx.meta.GetLastId() {
		meta := proto.CloneOf(tx.meta)
		meta.LastId = tx.lastID
		tx.put(meta.record())
	}
	return tx.changes
}

// Rollback puts the cell back as it was.
func (tx *Tx) Rollback() { tx.rollbackTo(savepoint{}) }

func (tx *Tx) savepoint() savepoint {
	return savepoint{records: len(tx.undo), events: len(tx.changes.Events), lastID: tx.lastID}
}

func (tx *Tx) rollbackTo(point savepoint) {
	for _, record := range slices.Backward(tx.undo[point.records:]) {
		tx.apply(record)
	}
	tx.undo, tx.lastID = tx.undo[:point.records], point.lastID
	tx.changes.Records, tx.changes.Events = tx.changes.Records[:point.records], tx.changes.Events[:point.events]
}

func (tx *Tx) put(record *Record) {
	tx.undo = append(tx.undo, tx.apply(record))
	tx.changes.Records = append(tx.changes.Records, record)
}

func (tx *Tx) remove(record *Record) {
	record.Deleted = true
	tx.put(record)
}

func (tx *Tx) newID() uint64 {
	tx.lastID++
	return tx.lastID
}

func (tx *Tx) updateJob(job *Job, change func(*cell.Job)) {
	record := proto.CloneOf(job.Job)
	change(record)
	tx.put(jobRecord(record))
}

// updatePlacement starts from the placement as it is now, and returns the new record.
func (tx *Tx) updatePlacement(p *cell.Placement, change func(*cell.Placement)) *cell.Placement {
	record := proto.CloneOf(tx.current(p))
	change(record)
	tx.put(placementRecord(record))
	return record
}

// current returns the latest record of a placement, or nil if it has ended.
func (c *Cell) current(p *cell.Placement) *cell.Placement {
	if m := c.machines[p.Machine]; m != nil {
		return m.Placements[p.Id]
	}
	return nil
}
