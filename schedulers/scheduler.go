// Package schedulers places tasks optimistically. Each scheduler plans on a
// copy of the cell that is its alone, and the committer grants the claims that still hold.
package schedulers

import (
	"math/rand/v2"
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// Policy is how a scheduler trades care for speed.
type Policy struct {
	// Kind is the jobs that it takes. Alloc sets go with services.
	Kind cell.JobSpec_Kind
	// Candidates is how many equally suitable machines it compares for fit, for the first of a run of like tasks.
	Candidates int
	// Apart keeps a job's tasks on different machines where it can.
	Apart bool
	// Claims is about the most that it sends at once. Work that arrives meanwhile waits for the round to end.
	Claims int
	// With several Workers, this one takes the jobs whose id leaves the remainder Worker. Priority
	// and fair shares order only the jobs of one worker, so a cell runs one of each kind.
	Worker, Workers uint64
}

// The built-in policies.
var (
	Service = Policy{Kind: cell.JobSpec_SERVICE, Candidates: 32, Apart: true, Claims: 512}
	Batch   = Policy{Kind: cell.JobSpec_BATCH, Candidates: 16, Claims: 512}
)

func (p Policy) takes(job *state.Job) bool {
	return job.Spec.Scheduler == "" && job.IsBatch() == (p.Kind == cell.JobSpec_BATCH) && job.Id%max(p.Workers, 1) == p.Worker
}

// Scheduler is not safe for concurrent use, and needs no lock.
type Scheduler struct {
	// Missteps counts choices that the scheduler's own copy of the cell refused. Each is a bug,
	// which tests look for. In a real cell it only puts that job to sleep.
	Missteps int

	policy Policy
	cell   *state.Cell
	random *rand.Rand
	queues queues
	scores *scoreCache
	// These know what the cell's tasks ask for, and what its machines have.
	mixes      mixes
	domains    domainIndex
	packages   packageIndex
	recent     recent
	repacker   repacker
	dispatcher dispatcher
	// doubtful names the held machines that have changed since the last round.
	doubtful map[string]struct{}
	// review is when to look at holds and minimums again, or zero if there is no need.
	review time.Time
	// reordered is when the gangs with time limits last were, and disordered is set if the cell has changed since.
	reordered  time.Time
	disordered bool
	// resume is the time of the last round if that left searches for holds to the next, and otherwise zero.
	resume time.Time
}

// New returns a scheduler that takes over own, a copy of the cell. The same seed gives the same plans.
func New(policy Policy, own *state.Cell, seed uint64) *Scheduler {
	s := &Scheduler{
		policy: policy, cell: own, random: rand.New(rand.NewPCG(seed, 0)),
		queues: newQueues(), scores: newScoreCache(own), doubtful: map[string]struct{}{},
		mixes: newMixes(), domains: domainIndex{}, packages: newPackageIndex(), disordered: true, dispatcher: newDispatcher(),
		repacker: repacker{mobile: map[uint64]*state.Job{}, evener: evener{doubted: map[*state.Job]time.Time{}, arrived: map[string]time.Time{}}},
	}
	for job := range own.Jobs() {
		s.mixes.noteJob(job)
		s.repacker.noteJob(job)
		s.consider(job)
		for p := range job.Placements() {
			s.packages.note(own, p)
			s.dispatcher.notePlacement(p)
		}
	}
	return s
}

// Plan returns the next proposal. It is empty only if nothing can be done before the cell
// changes or the time for a review comes. Its outcome must be observed before the next call.
func (s *Scheduler) Plan(now time.Time) state.Proposal {
	if s.cell.Paused() {
		s.review, s.repacker.due, s.dispatcher.due = time.Time{}, time.Time{}, time.Time{}
		return state.Proposal{}
	}
	// Acting on the copy lets each choice see the ones before it. The feed brings the real outcome.
	tx := s.cell.Begin(now)
	defer tx.Rollback()
	r := s.newRound(tx)
	s.resume = time.Time{}
	if !s.review.IsZero() && !now.Before(s.review) {
		s.review, s.disordered = time.Time{}, true
		r.reviewHolds()
		r.reviewReclaims()
	}
	r.dropVainHolds()
	s.queues.wake(s.cell, r.now)
	due, needed := s.nextReordering()
	reorder := needed && !now.Before(due)
	if reorder || len(s.queues.awake) > 0 {
		s.mixes.refresh(s.cell)
	}
	// Other jobs have their turns first, beside the holds as they are.
	if !reorder || !s.queues.onlyTimedGangsAwake() {
		r.takeTurns()
	}
	if reorder && r.proposal.Empty() {
		r = s.newRound(tx)
		r.reorderGangs()
	}
	r.dropSpentHolds()
	r.dispatchShortTasks()
	r.proposal.Repacks = s.reviewRepacks(tx)
	if s.review.IsZero() && (s.holdsOnGuesses() || s.queues.mayReclaim(s.cell)) {
		s.review = now.Add(reviewInterval)
	}
	return r.proposal
}

// NextReview returns when time alone could next make a difference to Plan, or zero if it cannot.
func (s *Scheduler) NextReview() time.Time {
	if !s.resume.IsZero() {
		return s.resume
	}
	next := earlier(earlier(s.review, s.repacker.due), s.dispatcher.due)
	if due, needed := s.nextReordering(); needed {
		return earlier(next, due)
	}
	return next
}

// earlier takes zero for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

const reviewInterval = state.ReclaimAfter
