package state

import (
	"cmp"
	"math"
	"slices"

	"github.com/RaduBerinde/btreemap"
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

// deadlines spares Expire a look at anything of which none is due.
type deadlines struct {
	credentialsDue, quarantinesDue, deferralsDue, removalsDue dueTime
	// receiptsByExpiry is exact, since in a busy cell some are always due.
	receiptsByExpiry *btreemap.BTreeMap[*Receipt, struct{}]
}

func newDeadlines() deadlines {
	return deadlines{receiptsByExpiry: btreemap.New[*Receipt, struct{}](16, func(a, b *Receipt) int {
		return cmp.Or(cmp.Compare(a.ExpiresMs, b.ExpiresMs), cmp.Compare(a.Id, b.Id))
	})}
}

// dueTime is no later than the earliest deadline in any record of some kind.
type dueTime int64

func (d *dueTime) by(deadline int64) {
	if deadline != 0 {
		*d = min(*d, dueTime(deadline))
	}
}

// sweep calls walk if the time has come, which must ask of each deadline of the kind whether it has passed.
func (d *dueTime) sweep(now int64, walk func(passed func(deadline int64) bool)) {
	if now < int64(*d) {
		return
	}
	next := dueTime(math.MaxInt64)
	walk(func(deadline int64) bool {
		if deadline > now {
			next.by(deadline)
		}
		return deadline != 0 && deadline <= now
	})
	*d = next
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
	for {
		receipt, _, found := tx.receiptsByExpiry.Min()
		if !found || receipt.ExpiresMs > tx.now {
			break
		}
		tx.remove(receipt.record())
	}
	tx.credentialsDue.sweep(tx.now, tx.endCredentials)
	tx.quarantinesDue.sweep(tx.now, tx.endQuarantines)
	tx.deferralsDue.sweep(tx.now, tx.endDeferrals)
	tx.removalsDue.sweep(tx.now, tx.removeOldJobs)
}

func (tx *Tx) endCredentials(passed func(int64) bool) {
	for _, token := range tx.Tokens() {
		if passed(token.ExpiresMs) {
			tx.remove(token.record())
		}
	}
	for _, departure := range sortedValues(tx.departures) {
		if passed(departure.ExpiresMs) {
			tx.remove(departure.record())
		}
	}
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
