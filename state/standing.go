package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/bits-and-blooms/bitset"

	"borgcell/cell"
)

// standing is kept for a service whose tasks belong where they are only while their machine,
// or what else is on it, stays as it was: one with every_machine, beside or away_from.
type standing struct {
	// strayed holds the machines that have a task of the job, and should not.
	strayed map[*Machine]struct{}
	// lacking holds the slots of those that suit an every_machine job, and have none.
	lacking bitset.BitSet
}

// standings indexes the jobs that have a standing.
type standings struct {
	everywhere, astray jobSet
	// naming is by the name of a neighbour.
	naming map[string]jobSet
}

// Astray returns, by name, the services that have tasks where they no longer belong.
func (c *Cell) Astray() []*Job { return c.standings.astray.sorted() }

// Strayed returns those tasks' machines, by name.
func (j *Job) Strayed() []*Machine {
	if j.standing == nil {
		return nil
	}
	return slices.SortedFunc(maps.Keys(j.standing.strayed), func(a, b *Machine) int { return cmp.Compare(a.Name, b.Name) })
}

// Matches reports whether a task of the class belongs on m. What only keeps new tasks away, such as a drain, does not count.
func (m *Machine) Matches(class *Class) bool {
	return m.objections(class, func(refusal Refusal) bool {
		return !slices.Contains([]Cause{OtherPool, OtherOwner, Unmatched, NotBeside, NotAway}, refusal.Cause)
	})
}

// restand follows a change of the job's class. The old one may be nil.
func (c *Cell) restand(job *Job, old *Class) {
	index := func(class *Class, keep bool) {
		swap(&c.standings.everywhere, job, struct{}{}, keep && class.EveryMachine)
		for _, neighbour := range class.Neighbours {
			naming := c.standings.naming[neighbour.Job]
			swap(&naming, job, struct{}{}, keep)
			swap(&c.standings.naming, neighbour.Job, naming, len(naming) > 0)
		}
	}
	if job.standing != nil {
		index(old, false)
		delete(c.standings.astray, job)
		job.standing = nil
	}
	class := job.Class
	if class == nil || class.Kind != cell.JobSpec_SERVICE || !class.EveryMachine && class.Neighbours == nil {
		return
	}
	job.standing = &standing{}
	index(class, true)
	machines := maps.Keys(job.perMachine)
	if class.EveryMachine {
		machines = c.Machines()
	}
	for m := range machines {
		c.assess(job, m)
	}
}

func (c *Cell) assess(job *Job, m *Machine) {
	class, s, has := job.Class, job.standing, job.CountOn(m) > 0
	if class.EveryMachine {
		s.lacking.SetTo(uint(m.Slot), !has && c.slots[m.Slot] == m && m.Suits(class))
	}
	swap(&s.strayed, m, struct{}{}, has && (m.BrokenRule(class) != nil || class.EveryMachine && !m.Matches(class)))
	swap(&c.standings.astray, job, struct{}{}, len(s.strayed) > 0)
}

// assessMachine follows a change to a machine, or its removal.
func (c *Cell) assessMachine(m *Machine) {
	for job := range c.standings.everywhere {
		c.assess(job, m)
	}
}

// assessPlacement follows a change to what a job has on a machine.
func (c *Cell) assessPlacement(job *Job, m *Machine, spec *cell.JobSpec) {
	if len(spec.Volumes) > 0 { // It may write where another job would.
		c.assessMachine(m)
	}
	if job.standing != nil {
		c.assess(job, m)
	}
	if len(c.standings.naming) > 0 {
		for other := range c.standings.naming[job.Name] {
			c.assess(other, m)
		}
	}
}

func (c *Cell) verifyStandings(rebuilt *Cell) error {
	summary := func(c *Cell) string {
		counts := map[string][2]int{}
		for _, job := range c.jobs {
			if s := job.standing; s != nil {
				counts[job.Name] = [2]int{len(s.strayed), int(s.lacking.Count())}
			}
		}
		return fmt.Sprint(counts, len(c.standings.everywhere), len(c.standings.astray), len(c.standings.naming), len(c.draining), len(c.repacks))
	}
	if got, want := summary(c), summary(rebuilt); got != want {
		return fmt.Errorf("the standings of the services are %s, and should be %s", got, want)
	}
	return nil
}
