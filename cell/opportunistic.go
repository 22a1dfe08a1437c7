package cell

// Opportunistic reports whether the placement runs only in room that nothing else has.
func (p *Placement) Opportunistic() bool { return p.GetTicket() != nil }

// Queued reports whether the placement waits in its borglet's queue, as far as is known.
func (p *Placement) Queued() bool {
	return p.Opportunistic() && p.Progress.GetPhase() == Progress_STARTING && !p.Stopping() && !p.Lost
}

// Recalled reports whether the master has asked for the placement back.
func (p *Placement) Recalled() bool { return p.GetTicket().GetRecall() != "" }

func (v *validator) opportunistic() {
	s := v.spec
	if !s.Opportunistic {
		return
	}
	if s.Kind != JobSpec_BATCH {
		v.fail("opportunistic", "", "only a batch job can be opportunistic: a queue moves only if its tasks end")
		return
	}
	forbid := func(because string, uses ...use) {
		v.forbid("an opportunistic job cannot have this: "+because, uses...)
	}
	forbid("its tasks start one by one, as room comes free", use{"gang", s.Gang})
	forbid("its tasks run in room that nothing has reserved", use{"alloc", s.Alloc != ""})
	forbid("its tasks move from queue to queue, and data would tie them to one machine", use{"volumes", len(s.Volumes) > 0})
	forbid("these are given out at placement, and a queued task would keep them from other work",
		use{"ports", len(s.Ports) > 0}, use{"gpu", s.Resources.GetGpuMillis() > 0})
	forbid("its tasks go where the wait is shortest, among the machines that its constraints and pool allow",
		use{"prefer", len(s.Prefer) > 0}, use{"spread", len(s.Spread) > 0}, use{"max_per_machine", s.MaxPerMachine > 0},
		use{"beside", len(s.Beside) > 0}, use{"away_from", len(s.AwayFrom) > 0})
	forbid("its tasks are killed at once when their room is needed, with no time for a sidecar to finish", use{"sidecars", len(s.Sidecars) > 0})
	if IsProd(s.GetPriority()) {
		v.fail("priority", "", "an opportunistic job gives way to all other work, so its priority must be below the production band")
	}
}
