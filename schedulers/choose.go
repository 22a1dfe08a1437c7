package schedulers

import (
	"cmp"
	"slices"

	"borgcell/cell"
	"borgcell/state"
)

// rank is how well a machine suits a job's wishes. Lower is better, and each field outweighs the next.
type rank struct {
	// crowding counts the job's tasks that share a spread domain with the machine.
	crowding int
	// dislike is the negated weight of the preferences that it matches.
	dislike int32
	// neighbours counts the job's tasks on the machine itself.
	neighbours uint32
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.crowding, other.crowding), cmp.Compare(r.dislike, other.dislike), cmp.Compare(r.neighbours, other.neighbours))
}

const (
	// A task that asks for GPUs compares this many times the policy's candidates. They are scarce, and fit in fewer ways.
	gpuCare = 4
	// Each task after the first adds this fraction of the candidates to those that were found before it.
	refillDivisor = 8
)

// chooser picks machines for like tasks during one round. It visits the machines once each, in a random order, and keeps
// those that fit. Within a round machines only fill up, so one that has been passed over cannot come to fit.
//
// It stops visiting only when it has a machine that none could beat in rank. So sampling costs nothing but tightness of fit.
type chooser struct {
	round *round
	// job is any one of those that share the chooser.
	job    *state.Job
	mix    *mix
	apart  bool
	spread spread
	// leastDislike is that of a machine that matches every preference worth matching.
	leastDislike int32
	// leads visits machines that are likely to do well, which a sample of all would seldom come upon.
	tour, leads tour
	// owed is how many more machines to look for, up to candidates, once the last choice is no longer as good as it was.
	owed, candidates int
	last             candidate
	// found has the machines of each site apart, since they grow crowded together.
	found  []shortlist
	bySite map[site]int
}

func (r *round) chooserFor(job *state.Job) *chooser {
	spec, apart := job.Spec, r.policy.Apart && job.Replicas > 1
	shared := !apart && len(spec.Spread)+len(spec.Packages) == 0 && spec.MachineLimit() == 0 && !spec.Gang
	if known := r.choosers[job.Class]; known != nil && shared {
		return known
	}
	leads := r.packages.rarest(spec.Packages)
	if leads == nil {
		leads = r.recent.machines
	}
	c := &chooser{
		round: r, job: job, mix: r.mixes.byPool[spec.Pool], apart: apart, spread: newSpread(r.cell, r.domains, job),
		tour: newTour(r.open, r.random), leads: newTour(leads, r.random), candidates: r.policy.Candidates,
	}
	if job.Class.Demand[cell.GPU] > 0 {
		c.candidates *= gpuCare
	}
	c.owed, c.last.slot = c.candidates, -1
	for _, preference := range job.Class.Preferences {
		c.leastDislike -= max(preference.Weight, 0)
	}
	if shared {
		r.choosers[job.Class] = c
	}
	return c
}

func (c *chooser) rankOf(m *state.Machine) rank {
	candidate := c.candidate(m, score{preference: preferenceOf(c.job.Class, m)})
	return c.rank(&candidate)
}

func (c *chooser) rank(candidate *candidate) rank {
	return rank{c.spread.crowding(int(candidate.slot)), -candidate.preference, candidate.neighbours}
}

// candidate adds to a class's score what only the job cares about.
func (c *chooser) candidate(m *state.Machine, s score) candidate {
	result := candidate{slot: int32(m.Slot), score: s}
	if c.apart {
		result.neighbours = c.job.StayingOn(m)
	}
	if packages := c.job.Spec.Packages; len(packages) > 0 && c.job.CountOn(m) == 0 {
		result.waste += fetchWaste * c.round.packages.missing(packages, m)
	}
	return result
}

// choose returns nil only if no machine fits. It takes one of those to avoid only if no other does.
func (c *chooser) choose(avoid []string) *state.Machine {
	c.owed = min(c.owed+c.refill(), c.candidates)
	if list, _ := c.bestFound(); list == nil || list.top().slot != c.last.slot || list.top().waste > c.last.waste {
		c.sample()
	}
	var avoided []candidate
	best := c.best()
	for ; best != nil && slices.Contains(avoid, c.machine(best.top()).Name); best = c.best() {
		avoided = append(avoided, best.pop())
	}
	var m *state.Machine
	if best != nil {
		m, c.last = c.machine(best.top()), *best.top()
	} else if avoided != nil {
		m = c.machine(&avoided[0])
	}
	for _, candidate := range avoided {
		c.keep(candidate)
	}
	return m
}

func (c *chooser) machine(candidate *candidate) *state.Machine {
	return c.round.cell.Slots()[candidate.slot]
}

// sample finds some more machines that fit.
func (c *chooser) sample() {
	liked := func(candidate *candidate) bool { return -candidate.preference <= c.leastDislike }
	c.visit(&c.tour, c.owed-c.visit(&c.leads, c.owed/2, liked), liked)
	c.owed = 0
}

func (c *chooser) refill() int { return max(c.candidates/refillDivisor, 1) }

// visit goes on with a tour until it has found a number of machines that count, and returns how many it did.
func (c *chooser) visit(tour *tour, wanted int, counts func(*candidate) bool) (found int) {
	if tour.done() || wanted == 0 {
		return 0
	}
	class, scores := c.job.Class, c.round.scores.of(c.job.Class, c.mix)
	for m := tour.next(); m != nil; m = tour.next() {
		// Whether a task may use held room depends on the time.
		if scores[m.Slot].stamp != m.Stamp || m.Hold != nil || c.round.scores.off {
			scores[m.Slot] = scoreOf(class, m, c.mix, c.round.now)
		}
		if !scores[m.Slot].fits() || c.job.AtLimitOn(m) {
			continue
		}
		candidate := c.candidate(m, scores[m.Slot])
		if c.keep(candidate); counts(&candidate) {
			if found++; found == wanted {
				break
			}
		}
	}
	return found
}

func (c *chooser) keep(candidate candidate) {
	at, known := 0, len(c.found) > 0
	if c.spread != nil {
		where := c.spread.siteOf(c.machine(&candidate))
		if at, known = c.bySite[where]; !known {
			if at = len(c.found); at == 0 {
				c.bySite = map[site]int{}
			}
			c.bySite[where] = at
		}
	}
	if !known {
		c.found = append(c.found, nil)
	}
	c.found[at].push(candidate)
}

// best returns the list whose top is the machine to take, or nil if none fits.
func (c *chooser) best() *shortlist {
	ideal := rank{crowding: c.spread.least(), dislike: c.leastDislike}
	for {
		list, rank := c.bestFound()
		if c.tour.done() || list != nil && rank == ideal {
			return list
		}
		c.visit(&c.tour, 1, func(candidate *candidate) bool { return c.rank(candidate) == ideal })
	}
}

// bestFound scores again only a machine that would win. The others have at most grown worse in rank.
func (c *chooser) bestFound() (best *shortlist, bestRank rank) {
	for {
		best = nil
		for i := range c.found {
			list := &c.found[i]
			if len(*list) == 0 {
				continue
			}
			rank := c.rank(list.top())
			if best == nil || cmp.Or(rank.compare(bestRank), cmp.Compare(list.top().waste, best.top().waste)) < 0 {
				best, bestRank = list, rank
			}
		}
		if best == nil || c.machine(best.top()).Stamp == best.top().stamp {
			return best, bestRank
		}
		m := c.machine(best.top())
		if score := scoreOf(c.job.Class, m, c.mix, c.round.now); score.fits() && !c.job.AtLimitOn(m) {
			best.replaceTop(c.candidate(m, score))
		} else {
			best.pop()
		}
	}
}
