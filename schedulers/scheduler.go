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

// Observe brings the scheduler's copy up to date with a commit.
func (s *Scheduler) Observe(changes *state.Changes) {
	changed := map[uint64]struct{}{}
	for _, record := range changes.Records {
		if m := record.GetMachine(); m != nil && record.Deleted {
			s.packages.forget(s.cell.Machine(m.Name))
			s.recent = recent{}
			s.queues.wakeAnchored()
		} else if m != nil {
			s.repacker.noteMachine(s.cell.Machine(m.Name), m)
		}
		s.cell.Apply(record)
		s.observe(record, changed)
	}
	s.reconsider(changed)
}

// observe follows a record that the copy has, and notes in changed the job that it may concern.
func (s *Scheduler) observe(record *state.Record, changed map[uint64]struct{}) {
	s.dispatcher.observe(s.cell, record)
	s.disordered = s.disordered || record.GetHold() == nil
	switch kind := record.Kind.(type) {
	case *state.Record_Job:
		changed[kind.Job.Id] = struct{}{}
		if record.Deleted {
			s.queues.remove(kind.Job.Id)
			return
		}
		job := s.cell.Job(kind.Job.Id)
		s.repacker.noteJob(job)
		if s.mixes.noteJob(job); job.Spec.Kind == cell.JobSpec_ALLOC_SET {
			s.queues.allocsChanged = true
		}
	case *state.Record_Results:
		changed[kind.Results.JobId] = struct{}{}
	case *state.Record_Task:
		changed[kind.Task.JobId] = struct{}{}
	case *state.Record_Placement:
		if p := kind.Placement; record.Deleted || p.Progress == nil || p.Stopping() || p.Lost || p.Leaving != nil {
			changed[p.JobId] = struct{}{}
			s.observePlacement(p, record.Deleted)
		} else if s.queues.byJob[p.JobId] != nil || s.dispatcher.queues.byJob[p.JobId] != nil { // It may have been lost until now.
			changed[p.JobId] = struct{}{}
		}
		s.observeResize(kind.Placement)
	case *state.Record_Machine:
		s.mixes.news++
		clear(s.domains)
		s.queues.noteImproved(kind.Machine.Name, true)
		s.doubt(kind.Machine.Name)
	case *state.Record_Unknown:
		s.queues.noteImproved(kind.Unknown.Placement.Machine, true)
		s.queues.allocsChanged = true
		s.doubt(kind.Unknown.Placement.Machine)
	case *state.Record_Reclaimed:
		s.queues.noteImproved(kind.Reclaimed.Machine, true)
		s.doubt(kind.Reclaimed.Machine)
	case *state.Record_Hold:
		if record.Deleted {
			s.queues.noteReleased(kind.Hold.Machine)
		}
	case *state.Record_Volume:
		s.queues.wakeAnchored()
	case *state.Record_Pool:
		s.queues.wakeAll()
		for hold := range s.cell.Holds() {
			s.doubt(hold.Machine)
		}
	case *state.Record_Owner:
		s.queues.wakeAll()
	}
}

func (s *Scheduler) reconsider(changed map[uint64]struct{}) {
	for id := range changed {
		if job := s.cell.Job(id); job != nil {
			s.consider(job)
			s.repacker.doubt(job)
		}
	}
}

func (s *Scheduler) observePlacement(p *cell.Placement, deleted bool) {
	if s.packages.note(s.cell, p); p.Opportunistic() { // It makes no difference to what else fits.
		return
	}
	s.mixes.news++
	kind := s.cell.VersionOf(p).Spec.Kind
	if kind == cell.JobSpec_ALLOC_SET || p.AllocId != 0 || deleted && len(p.Ports) > 0 {
		s.queues.allocsChanged = true
	}
	if deleted || p.Stopping() {
		s.queues.noteImproved(p.Machine, kind != cell.JobSpec_BATCH)
	} else {
		s.queues.noteArrival(s.cell, p)
		s.doubt(p.Machine)
	}
}

// observeResize follows a placement that may have grown, or has confirmed that it has shrunk.
func (s *Scheduler) observeResize(p *cell.Placement) {
	if p.ResizedFrom != nil || p.Progress.GetResizedTo() != 0 {
		s.queues.noteImproved(p.Machine, true)
		s.doubt(p.Machine)
	}
}

func (s *Scheduler) doubt(machine string) {
	if m := s.cell.Machine(machine); m != nil && m.Hold != nil {
		s.doubtful[machine] = struct{}{}
	}
}

func (s *Scheduler) consider(job *state.Job) {
	if s.policy.takes(job) && job.Spec.Opportunistic {
		s.queues.remove(job.Id)
		s.dispatcher.consider(s.cell, job)
		return
	}
	if s.dispatcher.forget(job.Id); s.policy.takes(job) && job.Placeable() {
		s.queues.add(job)
	} else {
		s.queues.remove(job.Id)
	}
}

// Conflicted tells the scheduler that not all of its last proposal was granted, so room that it counted as taken may be free.
func (s *Scheduler) Conflicted(proposal state.Proposal) {
	for _, claim := range proposal.Claims {
		s.queues.noteImproved(claim.Machine, true)
		s.dispatcher.reopen(s.cell.Machine(claim.Machine))
	}
	for _, hold := range proposal.Holds {
		s.queues.noteReleased(hold.Machine)
	}
	s.queues.allocsChanged, s.disordered = true, true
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
	if due, needed := s.nextReordering(); needed && (next.IsZero() || due.Before(next)) {
		return due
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

// Committer offers a proposal, and returns its outcome once that is in the feed.
type Committer func(context.Context, state.Proposal) (state.Outcome, error)

// Run schedules until ctx ends or a commit fails.
func Run(ctx context.Context, policy Policy, view *state.View, commit Committer) error {
	return Lender(nil).Run(ctx, policy, view, commit)
}

// Run is the package's Run, for a scheduler that lends its records between rounds.
func (l Lender) Run(ctx context.Context, policy Policy, view *state.View, commit Committer) error {
	own, seen := view.Copy()
	s := New(policy, own, rand.Uint64())
	review := time.NewTimer(0)
	defer review.Stop()
	catchUp := func() {
		for next := seen.Next(); next != nil; next = seen.Next() {
			s.Observe(next.Changes)
			seen = next
		}
	}
	lend := func(to chan<- []*state.Record) {
		catchUp()
		to <- own.Records()
	}
	for {
		select {
		case to := <-l:
			lend(to)
		default:
		}
		catchUp()
		if proposal := s.Plan(time.Now()); !proposal.Empty() {
			outcome, err := commit(ctx, proposal)
			if err != nil {
				return err
			}
			if outcome.Conflicts > 0 {
				s.Conflicted(proposal)
			}
			continue
		}
		review.Stop()
		if next := s.NextReview(); !next.IsZero() {
			review.Reset(time.Until(next))
		}
		select {
		case <-seen.Followed():
		case <-review.C:
		case to := <-l:
			lend(to)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
