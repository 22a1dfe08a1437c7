package schedulers

import (
	"slices"

	"borgcell/cell"
	"borgcell/state"
)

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

// Guest is a scheduler that has no copy of its own. It plans on a cell that somebody else changes, and so must take turns with them.
type Guest struct{ *Scheduler }

// Observe follows a commit that the cell has already.
func (g *Guest) Observe(changes *state.Changes) {
	// Other records of such a commit may refer to what has gone, and it is rare enough to start afresh.
	if slices.ContainsFunc(changes.Records, func(r *state.Record) bool {
		return r.Deleted && (r.GetMachine() != nil || r.GetVersion() != nil || r.GetJob() != nil)
	}) {
		g.Scheduler = New(g.policy, g.cell, g.random.Uint64())
		return
	}
	changed := map[uint64]struct{}{}
	for _, record := range changes.Records {
		g.observe(record, changed)
	}
	g.reconsider(changed)
}
