package schedulers

import (
	"cmp"
	"math"
	"slices"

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
	switch {
	case r.crowding != other.crowding:
		return cmp.Compare(r.crowding, other.crowding)
	case r.dislike != other.dislike:
		return cmp.Compare(r.dislike, other.dislike)
	}
	return cmp.Compare(r.neighbours, other.neighbours)
}

// A machine that lacks a spread attribute is in no known failure domain, and is the last resort.
const unknownDomain = 1 << 24

// chooser picks machines for one job during one round.
//
// The search stops early only when it has enough machines that none can beat on spread, and
// on preferences if the job has no spread. So sampling costs a job little but tightness of fit.
type chooser struct {
	policy Policy
	job    *state.Job
	sample *sample
	// domains counts the job's tasks by value, for each spread attribute.
	domains []map[string]int
	// No machine has less crowding or dislike than these. Both only grow within a round, so a full search can raise them.
	leastCrowding int
	leastDislike  int32
}

func newChooser(policy Policy, job *state.Job, sample *sample) *chooser {
	c := &chooser{policy: policy, job: job, sample: sample}
	for _, preference := range job.Class.Preferences {
		c.leastDislike -= max(preference.Weight, 0)
	}
	if len(job.Spec.Spread) > 0 {
		for range job.Spec.Spread {
			c.domains = append(c.domains, map[string]int{})
		}
		for machine, tasks := range job.Machines() {
			c.count(machine, int(tasks))
		}
	}
	return c
}

// count must be told of each task that is placed.
func (c *chooser) count(m *state.Machine, tasks int) {
	for i, attr := range c.job.Spec.Spread {
		c.domains[i][m.Info.Attrs[attr]] += tasks
	}
}

func (c *chooser) rankOf(candidate candidate) rank {
	r := rank{dislike: -candidate.preference}
	for i, attr := range c.job.Spec.Spread {
		if value, ok := candidate.machine.Info.Attrs[attr]; ok {
			r.crowding += c.domains[i][value]
		} else {
			r.crowding += unknownDomain
		}
	}
	if c.policy.Apart {
		r.neighbours = c.job.CountOn(candidate.machine)
	}
	return r
}

// crowdingBound returns a crowding that no machine is below.
func (c *chooser) crowdingBound() int {
	sum := 0
	for i, attr := range c.job.Spec.Spread {
		values, known := c.sample.domains[attr]
		if !known {
			return c.leastCrowding
		}
		least := unknownDomain
		for value := range values {
			if least = min(least, c.domains[i][value]); least == 0 {
				break
			}
		}
		sum += least
	}
	return max(sum, c.leastCrowding)
}

// patience times the policy's candidates is how many machines are tried for a lesser wish, once all have been seen.
const patience = 4

// choose returns nil only if no machine fits. It takes one of those to avoid only if no other does.
func (c *chooser) choose(avoid []string) *state.Machine {
	var best, fallback candidate
	var bestRank rank
	crowding, spreads, leastDislike := c.crowdingBound(), len(c.job.Spec.Spread) > 0, int32(math.MaxInt32)
	ideal, good := 0, 0
	for candidate := range c.sample.each {
		if c.job.AtLimitOn(candidate.machine) {
			continue
		}
		if slices.Contains(avoid, candidate.machine.Name) {
			fallback = candidate
			continue
		}
		r := c.rankOf(candidate)
		if order := r.compare(bestRank); best.machine == nil || order < 0 || order == 0 && candidate.waste < best.waste {
			best, bestRank = candidate, r
		}
		leastDislike = min(leastDislike, r.dislike)
		if liked := r.dislike <= c.leastDislike; r.crowding <= crowding && (liked || spreads) {
			if good++; liked && r.neighbours == 0 {
				ideal++
			}
		}
		if ideal == c.policy.Candidates || good >= patience*c.policy.Candidates && c.sample.tour.done() {
			return best.machine
		}
	}
	if best.machine != nil && fallback.machine == nil {
		c.leastCrowding, c.leastDislike = bestRank.crowding, leastDislike
	}
	if bestRank.crowding > crowding {
		c.sample.noteDomains(c.job.Spec.Spread)
	}
	return cmp.Or(best.machine, fallback.machine)
}
