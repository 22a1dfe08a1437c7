// Package state is the cell as a deterministic state machine: a command goes
// into a transaction, and the changed records come out. It has no I/O and no
// clock. Applying the same records to another Cell makes an equal one, which is
// how readers and schedulers keep their copies.
package state

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"borgcell/cell"
	"borgcell/constraints"
)

// Cell is the records of a cell, and indexes derived from them. Any number of
// goroutines may read it while none changes it.
type Cell struct {
	meta     *Meta
	owners   map[string]*Owner
	users    map[string]*User
	tokens   map[string]*Token
	receipts map[string]*Receipt
	quotas   map[AccountKey]*cell.Quota
	pools    map[string]*Pool
	silences map[string]*Silence
	holds    map[string]*cell.Hold

	departures map[string]*Departure
	storage
	crons
	books

	machines map[string]*Machine
	// slots holds the machines densely, with nil where one was removed.
	slots        []*Machine
	freeSlots    []int
	capacity     cell.Amount
	unreachable  int
	reachChanges uint64
	// surveys counts the machines by their Survey.
	surveys [cell.Machine_JOINED + 1]int
	// unknown is by the job's name and then the task's index, oldest first.
	unknown map[string]map[uint32][]*cell.Unknown

	versions   map[versionKey]*version
	jobs       map[uint64]*Job
	jobsByName map[string]*Job
	// These hold the jobs that are Rolling, and those with gated placements and deferred tasks.
	rolling   jobSet
	gated     jobSet
	deferring jobSet
	// replacing holds the jobs with placements that are leaving.
	replacing jobSet
	endedJobs int

	directory
	waits
	standings standings
	// repacks holds those of the holds whose room is made by moves.
	repacks map[string]*cell.Hold
	// draining leaves out the machines that are drained.
	draining map[*Machine]struct{}

	classes map[string]*Class
	sets    map[string]*sharedSet
	// priorities counts the placements of each priority, and minimums the owners that have one.
	priorities   map[uint32]int
	minimums     int
	stakes       map[stakeKey]*stake
	poolCapacity map[string]cell.Amount
	accounts     map[AccountKey]*Account
	// outputBytes sums the outputs that are kept for each owner.
	outputBytes map[string]int64

	// stamp rises with every change to a machine or to what is on it.
	stamp uint32
	deadlines
}

type jobSet map[*Job]struct{}

type sharedSet struct {
	*constraints.Set
	classes int
}

// New returns a cell with no records.
func New() *Cell {
	return &Cell{
		owners: map[string]*Owner{}, users: map[string]*User{}, tokens: map[string]*Token{}, receipts: map[string]*Receipt{},
		machines: map[string]*Machine{}, versions: map[versionKey]*version{},
		jobs: map[uint64]*Job{}, jobsByName: map[string]*Job{},
		rolling: jobSet{}, deferring: jobSet{},
		classes: map[string]*Class{}, sets: map[string]*sharedSet{}, accounts: map[AccountKey]*Account{},
		stakes: map[stakeKey]*stake{}, poolCapacity: map[string]cell.Amount{},
		deadlines: newDeadlines(), crons: newCrons(),
	}
}

// Apply makes a committed change to this copy.
func (c *Cell) Apply(record *Record) { c.apply(record) }

// apply returns the record that undoes the change.
func (c *Cell) apply(record *Record) *Record {
	keep := !record.Deleted
	switch kind := record.Kind.(type) {
	case *Record_Meta:
		old := c.meta
		if c.meta = nil; keep {
			c.meta = kind.Meta
		}
		return undo(record, old, (*Meta).record)
	case *Record_Owner:
		return undo(record, c.setOwner(kind.Owner, keep), (*Owner).record)
	case *Record_User:
		return undo(record, swap(&c.users, kind.User.Name, kind.User, keep), (*User).record)
	case *Record_Token:
		c.credentialsDue.by(kind.Token.ExpiresMs)
		return undo(record, swap(&c.tokens, kind.Token.Id, kind.Token, keep), (*Token).record)
	case *Record_Receipt:
		return undo(record, c.setReceipt(kind.Receipt, keep), (*Receipt).record)
	case *Record_Quota:
		return undo(record, swap(&c.quotas, AccountKey{kind.Quota.Owner, cell.Band(kind.Quota.Band)}, kind.Quota, keep), quotaRecord)
	case *Record_Pool:
		return undo(record, c.setPool(kind.Pool, keep), (*Pool).record)
	case *Record_Reclaimed:
		return undo(record, c.setReclaimed(kind.Reclaimed, keep), (*Reclaimed).record)
	case *Record_Silence:
		return undo(record, swap(&c.silences, kind.Silence.Machine, kind.Silence, keep), (*Silence).record)
	case *Record_Hold:
		return undo(record, c.setHold(kind.Hold, keep), holdRecord)
	case *Record_Departure:
		c.credentialsDue.by(kind.Departure.ExpiresMs)
		return undo(record, swap(&c.departures, kind.Departure.id(), kind.Departure, keep), (*Departure).record)
	case *Record_Unknown:
		return undo(record, c.setUnknown(kind.Unknown, keep), unknownRecord)
	case *Record_Secret:
		return undo(record, c.setSecret(kind.Secret, keep), (*Secret).record)
	case *Record_Volume:
		return undo(record, c.setVolume(kind.Volume, keep), volumeRecord)
	case *Record_Machine:
		return undo(record, c.setMachine(kind.Machine, keep), machineRecord)
	case *Record_Version:
		return undo(record, c.setVersion(kind.Version, keep), versionRecord)
	case *Record_Job:
		return undo(record, c.setJob(kind.Job, keep), jobRecord)
	case *Record_Roster:
		return undo(record, c.setRoster(kind.Roster, keep), rosterRecord)
	case *Record_Results:
		return undo(record, c.setResults(kind.Results, keep), resultsRecord)
	case *Record_Output:
		return undo(record, c.setOutput(kind.Output, keep), outputRecord)
	case *Record_Task:
		return undo(record, c.setTask(kind.Task, keep), taskRecord)
	case *Record_Ledger:
		return undo(record, c.setLedger(kind.Ledger, keep), (*Ledger).record)
	case *Record_Meter:
		return undo(record, c.setMeter(kind.Meter, keep), (*Meter).record)
	case *Record_Period:
		return undo(record, swap(&c.periods, kind.Period.StartMs, kind.Period, keep), (*Period).record)
	case *Record_Placement:
		return undo(record, c.setPlacement(kind.Placement, keep), placementRecord)
	}
	panic("state: a record of no kind")
}

func undo[T any](record *Record, old *T, wrap func(*T) *Record) *Record {
	if old == nil {
		return &Record{Kind: record.Kind, Deleted: true}
	}
	return wrap(old)
}

// Records returns every record, each after those that it refers to.
func (c *Cell) Records() []*Record {
	var records []*Record
	if c.meta != nil {
		records = append(records, c.meta.record())
	}
	records = appendRecords(records, c.owners, (*Owner).record)
	records = appendRecords(records, c.users, (*User).record)
	records = appendRecords(records, c.tokens, (*Token).record)
	records = appendRecords(records, c.receipts, (*Receipt).record)
	records = appendRecords(records, c.quotas, quotaRecord)
	records = appendRecords(records, c.pools, (*Pool).record)
	records = c.appendStorage(records)
	records = c.appendBooks(records)
	records = appendRecords(records, c.departures, (*Departure).record)
	for machine := range c.Machines() {
		records = append(records, machineRecord(machine.Machine))
		if machine.reclaimed != nil {
			records = append(records, machine.reclaimed.record())
		}
		records = appendRecords(records, machine.Unknown, unknownRecord)
	}
	records = appendRecords(records, c.silences, (*Silence).record)
	records = appendRecords(records, c.versions, func(v *version) *Record { return versionRecord(v.Version) })
	for _, job := range c.jobs {
		if records = append(records, jobRecord(job.Job)); job.roster != nil {
			records = append(records, rosterRecord(job.roster))
		}
		records = appendRecords(records, job.results.byBlock, resultsRecord)
		records = appendRecords(records, job.outputs.byIndex, outputRecord)
		records = appendRecords(records, job.tasks, taskRecord)
		records = appendRecords(records, job.placements, placementRecord)
		for _, list := range job.leaving {
			records = append(records, placementRecord(list[0]))
		}
	}
	return appendRecords(records, c.holds, holdRecord)
}

func appendRecords[K comparable, V any](records []*Record, table map[K]V, wrap func(V) *Record) []*Record {
	for _, value := range table {
		records = append(records, wrap(value))
	}
	return records
}

// Clone returns a copy that shares only the immutable records.
func (c *Cell) Clone() *Cell { return FromRecords(c.Records()) }

// FromRecords makes a cell of what Records returned.
func FromRecords(records []*Record) *Cell {
	c := New()
	for _, record := range records {
		c.apply(record)
	}
	return c
}

// Meta returns nil until the cell is founded.
func (c *Cell) Meta() *Meta { return c.meta }

// Owner returns nil for a name that is neither a user's nor a team's.
func (c *Cell) Owner(name string) *Owner { return c.owners[name] }

// Machine returns nil if there is none of that name.
func (c *Cell) Machine(name string) *Machine { return c.machines[name] }

// MachineCount returns the number of machines.
func (c *Cell) MachineCount() int { return len(c.machines) }

// UnreachableCount returns the number of machines that do not answer.
func (c *Cell) UnreachableCount() int { return c.unreachable }

// Slots returns the machines by their Slot, with nil for a slot that is free.
func (c *Cell) Slots() []*Machine { return c.slots }

// Machines yields the machines.
func (c *Cell) Machines() iter.Seq[*Machine] {
	return func(yield func(*Machine) bool) {
		for _, machine := range c.slots {
			if machine != nil && !yield(machine) {
				return
			}
		}
	}
}

// Capacity returns the sum over all machines.
func (c *Cell) Capacity() cell.Amount { return c.capacity }

// Job returns nil if there is none with that id.
func (c *Cell) Job(id uint64) *Job { return c.jobs[id] }

// JobNamed looks up owner/job.
func (c *Cell) JobNamed(name string) *Job { return c.jobsByName[name] }

// Jobs yields the jobs in no particular order.
func (c *Cell) Jobs() iter.Seq[*Job] { return maps.Values(c.jobs) }

func (s jobSet) sorted() []*Job {
	return slices.SortedFunc(maps.Keys(s), func(a, b *Job) int { return strings.Compare(a.Name, b.Name) })
}

// VersionOf returns the job version that a placement of the cell runs.
func (c *Cell) VersionOf(p *cell.Placement) *cell.Version {
	return c.versions[versionKey{p.JobId, p.Version}].Version
}

// Versions yields every job version that is current, is kept or still runs.
func (c *Cell) Versions() iter.Seq[*cell.Version] {
	return func(yield func(*cell.Version) bool) {
		for _, v := range c.versions {
			if !yield(v.Version) {
				return
			}
		}
	}
}
