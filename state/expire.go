package state

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// A job that has ended is remembered for this long, unless that many newer ones have ended.
const (
	JobRetention = 30 * cell.Day
	maxEndedJobs = 50_000
)

func (c *Cell) dueBy(deadline int64) {
	if deadline != 0 {
		c.nextDue = min(c.nextDue, deadline)
	}
}

func (c *Cell) removalTime(job *Job) int64 {
	// The slack lets the oldest go in batches, each of which costs a sort.
	if c.endedJobs > maxEndedJobs+maxEndedJobs/16 {
		return job.EndedMs
	}
	return job.EndedMs + JobRetention.Milliseconds()
}

// Expire acts on every deadline that has passed. It costs nothing until one has.
func (tx *Tx) Expire() {
	if tx.now < tx.nextDue {
		return
	}
	next := int64(math.MaxInt64)
	passed := func(deadline int64) bool {
		if deadline > tx.now {
			next = min(next, deadline)
		}
		return deadline != 0 && deadline <= tx.now
	}
	var due []*Record
	for _, token := range tx.tokens {
		if passed(token.ExpiresMs) {
			due = append(due, token.record())
		}
	}
	for _, receipt := range tx.receipts {
		if passed(receipt.ExpiresMs) {
			due = append(due, receipt.record())
		}
	}
	for _, departure := range tx.departures {
		if passed(departure.ExpiresMs) {
			due = append(due, departure.record())
		}
	}
	slices.SortFunc(due, func(a, b *Record) int { return cmp.Compare(a.Key(), b.Key()) })
	for _, record := range due {
		tx.remove(record)
	}
	tx.endQuarantines(passed)
	tx.endDeferrals(passed)
	tx.removeOldJobs(passed)
	tx.nextDue = next
}

func (tx *Tx) endQuarantines(passed func(int64) bool) {
	var due []*Machine
	for m := range tx.Machines() {
		if passed(m.QuarantinedUntilMs) {
			due = append(due, m)
		}
	}
	slices.SortFunc(due, func(a, b *Machine) int { return cmp.Compare(a.Name, b.Name) })
	for _, m := range due {
		tx.updateMachine(m, func(record *cell.Machine) { record.QuarantinedUntilMs = 0 })
	}
}

func (tx *Tx) endDeferrals(passed func(int64) bool) {
	for _, job := range tx.deferring.sorted() {
		for _, task := range sortedValues(job.tasks) {
			if passed(task.NotBeforeMs) {
				ready := proto.CloneOf(task)
				ready.NotBeforeMs = 0
				tx.put(taskRecord(ready))
			}
		}
	}
}

func (tx *Tx) removeOldJobs(passed func(int64) bool) {
	crowded := tx.endedJobs > maxEndedJobs+maxEndedJobs/16
	tooOld := func(job *Job) bool { return passed(job.EndedMs + JobRetention.Milliseconds()) }
	var candidates []*Job
	for _, job := range tx.jobs {
		if job.EndedMs != 0 && (tooOld(job) || crowded) {
			candidates = append(candidates, job)
		}
	}
	slices.SortFunc(candidates, func(a, b *Job) int { return cmp.Or(cmp.Compare(a.EndedMs, b.EndedMs), cmp.Compare(a.Id, b.Id)) })
	for _, job := range candidates {
		if tooOld(job) || tx.endedJobs > maxEndedJobs {
			tx.removeJob(job)
		}
	}
}

// ForgetJob removes a job that has ended before its time, which makes room for other outputs.
func (tx *Tx) ForgetJob(name string) error {
	job, err := tx.OwnJob(tx.actor, name)
	switch {
	case err != nil:
		return err
	case job.EndedMs == 0:
		return status.Errorf(codes.FailedPrecondition, "%s has not ended: take it down first", name)
	case len(tx.waiters[name]) > 0:
		return status.Errorf(codes.FailedPrecondition, "%s is still needed by %s", name, jobSet(tx.waiters[name]).sorted()[0].Name)
	}
	tx.logJob("down", job, "the job was forgotten, with its results and outputs")
	tx.removeJob(job)
	return nil
}

// removeJob forgets a job that has ended.
func (tx *Tx) removeJob(job *Job) {
	tx.dropResults(job)
	tx.remove(jobRecord(job.Job))
	for _, number := range keptNumbers(job.Job) {
		tx.remove(versionRecord(tx.versions[versionKey{job.Id, number}].Version))
	}
}
