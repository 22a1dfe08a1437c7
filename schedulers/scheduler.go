// Package schedulers places tasks optimistically. Each scheduler plans on a
// copy of the cell that is its alone, and the committer grants the claims that still hold.
package schedulers

import (
	"context"
	"math/rand/v2"
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// Policy is how a scheduler trades care for speed.
type Policy struct {
	// Kind is the jobs that it takes.
	Kind cell.JobSpec_Kind
	// Candidates is how many equally suitable machines it compares for fit.
	Candidates int
	// Apart keeps a job's tasks on different machines where it can.
	Apart bool
	// Claims is the most that it sends at once. Work that arrives meanwhile waits for the round to end.
	Claims int
}

// The built-in policies.
var (
	Service = Policy{Kind: cell.JobSpec_SERVICE, Candidates: 32, Apart: true, Claims: 512}
	Batch   = Policy{Kind: cell.JobSpec_BATCH, Candidates: 16, Claims: 2048}
)

// Scheduler is not safe for concurrent use, and needs no lock.
type Scheduler struct {
	policy Policy
	cell   *state.Cell
	random *rand.Rand
	queues queues
	scores *scoreCache
}

// New returns a scheduler that takes over own, a copy of the cell. The same seed gives the same plans.
func New(policy Policy, own *state.Cell, seed uint64) *Scheduler {
	s := &Scheduler{policy: policy, cell: own, random: rand.New(rand.NewPCG(seed, 0)), queues: newQueues(), scores: newScoreCache()}
	for job := range own.Jobs() {
		s.consider(job)
	}
	return s
}

// Observe brings the scheduler's copy up to date with a commit.
func (s *Scheduler) Observe(changes *state.Changes) {
	changed := map[uint64]struct{}{}
	for _, record := range changes.Records {
		s.cell.Apply(record)
		switch kind := record.Kind.(type) {
		case *state.Record_Job:
			changed[kind.Job.Id] = struct{}{}
			if record.Deleted {
				s.queues.remove(kind.Job.Id)
			}
		case *state.Record_Task:
			changed[kind.Task.JobId] = struct{}{}
		case *state.Record_Placement:
			if record.Deleted || kind.Placement.Progress == nil {
				changed[kind.Placement.JobId] = struct{}{}
			}
			if record.Deleted {
				s.queues.noteImproved(kind.Placement.Machine)
			}
		case *state.Record_Machine:
			s.queues.noteImproved(kind.Machine.Name)
		}
	}
	for id := range changed {
		if job := s.cell.Job(id); job != nil {
			s.consider(job)
		}
	}
}

func (s *Scheduler) consider(job *state.Job) {
	if job.Spec.Kind == s.policy.Kind && job.Pending() > 0 {
		s.queues.add(job)
	} else {
		s.queues.remove(job.Id)
	}
}

// Conflicted tells the scheduler that not all of these claims were granted, so room that it counted as taken may be free.
func (s *Scheduler) Conflicted(claims []state.Claim) {
	for _, claim := range claims {
		s.queues.noteImproved(claim.Machine)
	}
}

// Plan returns the next claims. It returns none only if no pending task fits
// anywhere. The claims' outcome must be observed before the next call.
func (s *Scheduler) Plan(now time.Time) []state.Claim {
	s.queues.wake(s.cell)
	if len(s.queues.awake) == 0 {
		return nil
	}
	// Placing on the copy lets each choice see the ones before it. The feed brings the real outcome.
	tx := s.cell.Begin(now)
	defer tx.Rollback()

	var claims []state.Claim
	samples := map[*state.Class]*sample{}
	order := newFairOrder(s.cell, s.queues.awake)
	for turn := order.first(); turn != nil && len(claims) < s.policy.Claims; turn = order.first() {
		job := turn.job
		index, pending := job.NextPending(turn.nextIndex)
		if !pending || turn.queue.asleep {
			order.dropFirst()
			continue
		}
		if samples[job.Class] == nil {
			samples[job.Class] = newSample(job.Class, s.cell.Slots(), s.scores, s.random)
		}
		if turn.chooser == nil {
			turn.chooser = newChooser(s.policy, job, samples[job.Class])
		}
		machine := turn.chooser.choose(job.Task(index).GetPast().GetAvoid())
		if machine == nil {
			s.queues.sleep(turn.queue)
			continue
		}
		claim := state.Claim{JobID: job.Id, Version: job.Version, Index: index, Machine: machine.Name}
		if !tx.Place(claim) {
			panic("schedulers: a chosen machine failed the check that chose it")
		}
		claims, turn.nextIndex = append(claims, claim), index+1
		order.chargeFirst()
	}
	return claims
}

// Committer offers claims and returns how many were granted, once that is in the feed.
type Committer func(context.Context, []state.Claim) (int, error)

// Run schedules until ctx ends or a commit fails.
func Run(ctx context.Context, policy Policy, view *state.View, commit Committer) error {
	own, seen := view.Copy()
	s := New(policy, own, rand.Uint64())
	for {
		for next := seen.Next(); next != nil; next = seen.Next() {
			s.Observe(next.Changes)
			seen = next
		}
		claims := s.Plan(time.Now())
		if len(claims) == 0 {
			select {
			case <-seen.Followed():
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		granted, err := commit(ctx, claims)
		if err != nil {
			return err
		}
		if granted < len(claims) {
			s.Conflicted(claims)
		}
	}
}
