package state

import (
	"cmp"

	"github.com/bits-and-blooms/bitset"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// resultsBlock is how many tasks share a record of results. It bounds what the end of one task writes, however failures are scattered.
const resultsBlock = 512

// results indexes a job's records of finished tasks.
type results struct {
	byBlock  map[uint32]*cell.Results
	finished bitset.BitSet
	// These also count tasks that scaling down has left beyond the job's end.
	succeeded, failed uint32
}

func resultsRecord(r *cell.Results) *Record { return &Record{Kind: &Record_Results{r}} }

func (c *Cell) setResults(record *cell.Results, keep bool) *cell.Results {
	job := c.jobs[record.JobId]
	job.changes++
	old := swap(&job.results.byBlock, record.Block, record, keep)
	if old != nil {
		job.results.count(old, false)
	}
	if keep {
		job.results.count(record, true)
	}
	c.recharge(job, job.Job, job.Active())
	return old
}

// count adds a block that is not in the index, or takes out one that is.
func (r *results) count(block *cell.Results, adding bool) {
	flip := func(ranges cell.Ranges, total *uint32) {
		for i := 0; i < len(ranges); i += 2 {
			if r.finished.FlipRange(uint(ranges[i]), uint(ranges[i+1])); adding {
				*total += ranges[i+1] - ranges[i]
			} else {
				*total -= ranges[i+1] - ranges[i]
			}
		}
	}
	flip(block.Succeeded, &r.succeeded)
	flip(block.Failed, &r.failed)
}

// blockOf returns nil if none of the tasks that share a record with this one has finished.
func (r *results) blockOf(index uint32) *cell.Results { return r.byBlock[index/resultsBlock] }

// HasFinished reports whether a task has succeeded, or failed for good.
func (j *Job) HasFinished(index uint32) bool { return j.results.finished.Test(uint(index)) }

// HasSucceeded reports whether a task has.
func (j *Job) HasSucceeded(index uint32) bool {
	return cell.Ranges(j.results.blockOf(index).GetSucceeded()).Contains(index)
}

// Finished returns how many tasks have succeeded, and how many have failed for good.
func (j *Job) Finished() (succeeded, failed uint32) {
	r := &j.results
	if r.finished.Len() <= uint(j.Replicas) {
		return r.succeeded, r.failed
	}
	for _, block := range r.byBlock {
		succeeded += cell.Ranges(block.Succeeded).CountBelow(j.Replicas)
		failed += cell.Ranges(block.Failed).CountBelow(j.Replicas)
	}
	return succeeded, failed
}

func (tx *Tx) updateResults(job *Job, index uint32, change func(*cell.Results)) {
	block := cmp.Or(proto.CloneOf(job.results.blockOf(index)), &cell.Results{JobId: job.Id, Block: index / resultsBlock})
	change(block)
	tx.put(resultsRecord(block))
}

// dropResults makes all of a job's tasks unfinished.
func (tx *Tx) dropResults(job *Job) {
	tx.dropOutputs(job)
	for _, block := range sortedValues(job.results.byBlock) {
		tx.remove(resultsRecord(block))
	}
}

// dropSuccesses is for a gang, whose members need each other.
func (tx *Tx) dropSuccesses(job *Job) {
	tx.dropOutputs(job)
	for _, block := range sortedValues(job.results.byBlock) {
		tx.updateResults(job, block.Block*resultsBlock, func(r *cell.Results) { r.Succeeded = nil })
	}
}
