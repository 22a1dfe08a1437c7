// Package usage samples what the cell's tasks ask for and use, and keeps that over time.
//
// A Frame holds one row for each subject in one stretch of time. The leader takes one at a step that grows with the
// cell, and stores it in etcd, so every master reads the same. Older frames are averaged into longer ones.
package usage

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
	"math/bits"

	"borgcell/cell"
)

// Subject is the cell, an owner, a job or a machine. It is a hash of the name, which would take as much room as the figures.
type Subject uint64

// The lowest bit of a subject is its family. The families are stored apart, so that the many cannot crowd out the few.
type family uint8

const (
	totals family = iota
	details
	families
)

func subject(f family, kind, name string) Subject {
	hash := fnv.New64a()
	hash.Write([]byte(kind + " " + name))
	return Subject(hash.Sum64()<<1 | uint64(f))
}

// Cell returns the subject that sums up all the others.
func Cell() Subject { return subject(totals, "cell", "") }

// Owner returns a user's or a team's subject.
func Owner(name string) Subject { return subject(totals, "owner", name) }

// Job returns the subject of owner/job.
func Job(name string) Subject { return subject(details, "job", name) }

// Machine returns a machine's subject.
func Machine(name string) Subject { return subject(details, "machine", name) }

func (s Subject) family() family { return family(s & 1) }

// part says in which of a stored frame's parts the subject is.
func (s Subject) part(parts int) int { return int(uint64(s>>1) % uint64(parts)) }

// A row's columns. Most are pairs, of CPU in thousandths of a core and memory in KiB.
const (
	limit, reservation, used = 0, 2, 4
	// These two are in thousandths, since rows are averaged.
	tasks, measured = 6, 7
	// Each of the above is there twice, from these columns on.
	prod, nonProd = 0, 8

	capacity, lent, borrowed = 16, 18, 20
	columns                  = 22

	oneTask = 1000
)

type row [columns]int64

func (r *row) addPair(column int, amount cell.Amount) {
	r[column] += amount[cell.CPU]
	r[column+1] += (amount[cell.RAM] + 1023) / 1024
}

func (r *row) pair(column int) cell.Amount {
	return cell.Amount{cell.CPU: r[column], cell.RAM: r[column+1] * 1024}
}

func (r *row) both(column int) cell.Amount {
	return r.pair(prod + column).Plus(r.pair(nonProd + column))
}

func (r *row) add(other *row, weight int64) {
	for i, value := range other {
		r[i] += value * weight
	}
}

func (r *row) divide(weight int64) {
	for i := range r {
		r[i] = (r[i] + weight/2) / weight
	}
}

// Frame holds the subjects that had placements, and the machines. A nil one is empty.
type Frame struct{ rows map[Subject]*row }

func newFrame() *Frame { return &Frame{rows: map[Subject]*row{}} }

func (f *Frame) row(s Subject) *row {
	r := f.rows[s]
	if r == nil {
		r = &row{}
		f.rows[s] = r
	}
	return r
}

// Reading is the CPU and memory of one subject's placed tasks.
type Reading struct {
	Limit, Reserved, Used cell.Amount
	// Used is that of the Measured among the Tasks.
	Tasks, Measured int
}

// Of returns all zeros for a subject that has no placements.
func (f *Frame) Of(s Subject) Reading {
	if f == nil || f.rows[s] == nil {
		return Reading{}
	}
	r := f.rows[s]
	return Reading{
		Limit: r.both(limit), Reserved: r.both(reservation), Used: r.both(used),
		Tasks: int(r[prod+tasks]+r[nonProd+tasks]) / oneTask, Measured: int(r[prod+measured]+r[nonProd+measured]) / oneTask,
	}
}

const (
	// A chart reads one part of each frame, so parts are small. etcd pays by the key, so they are few.
	rowsPerPart = 256
	maxParts    = 32
)

// pack writes each row as its subject, a length, a mask of the columns that are not zero, and those.
func (f *Frame) pack(of family) [][]byte {
	count := 0
	for s := range f.rows {
		if s.family() == of {
			count++
		}
	}
	parts := make([][]byte, min(1<<bits.Len(uint(count/rowsPerPart)), maxParts))
	var figures []byte
	for s, r := range f.rows {
		if s.family() != of {
			continue
		}
		var mask uint64
		for i, value := range r {
			if value != 0 {
				mask |= 1 << i
			}
		}
		figures = binary.AppendUvarint(figures[:0], mask)
		for _, value := range r {
			if value != 0 {
				figures = binary.AppendUvarint(figures, uint64(value))
			}
		}
		part := &parts[s.part(len(parts))]
		*part = append(append(binary.BigEndian.AppendUint64(*part, uint64(s)), byte(len(figures))), figures...)
	}
	return parts
}

var errDamaged = errors.New("the stored usage is damaged")

// unpack passes on the rows of a part whose subjects are wanted. The row is valid until each returns.
func unpack(part []byte, wanted func(Subject) bool, each func(Subject, *row)) error {
	const header = 9
	var r row
	for len(part) > 0 {
		if len(part) < header || len(part) < header+int(part[header-1]) {
			return errDamaged
		}
		s, figures := Subject(binary.BigEndian.Uint64(part)), part[header:header+int(part[header-1])]
		if part = part[header+len(figures):]; !wanted(s) {
			continue
		}
		mask, size := binary.Uvarint(figures)
		for i := 0; i < columns && size > 0; i++ {
			if r[i] = 0; mask&(1<<i) != 0 {
				var value uint64
				figures = figures[size:]
				value, size = binary.Uvarint(figures)
				r[i] = int64(value)
			}
		}
		if size <= 0 {
			return errDamaged
		}
		each(s, &r)
	}
	return nil
}
