package state

import (
	"slices"

	"borgcell/cell"
)

// Neighbour is a job that a class must be beside, or away from.
type Neighbour struct {
	// Job is owner/job, and need not exist.
	Job    string
	Wanted bool
}

// Rule says it in a phrase.
func (n *Neighbour) Rule() string {
	if n.Wanted {
		return "it must be beside " + n.Job
	}
	return "it must be away from " + n.Job
}

func neighboursOf(spec *cell.JobSpec) (neighbours []Neighbour) {
	for i, text := range slices.Concat(spec.Beside, spec.AwayFrom) {
		name, _ := cell.ParseName(text, spec.Owner) // The spec is valid.
		neighbours = append(neighbours, Neighbour{name.JobName(), i < len(spec.Beside)})
	}
	return neighbours
}

// Shuns reports whether the job's current version must be away from the other.
func (j *Job) Shuns(other *Job) bool {
	return slices.Contains(neighboursOf(j.Spec), Neighbour{Job: other.Name})
}

// Needs reports whether the class must be beside the job of that name.
func (class *Class) Needs(job string) bool {
	return slices.Contains(class.Neighbours, Neighbour{job, true})
}

// neighbourObjections takes a task that is stopping for no company, and still for a nuisance. An opportunistic one is neither.
func (m *Machine) neighbourObjections(class *Class, more more) bool {
	for i := range class.Neighbours {
		neighbour := &class.Neighbours[i]
		other := class.cell.jobsByName[neighbour.Job]
		var cause Cause
		switch present := other != nil && other.CountOn(m) > 0; {
		case neighbour.Wanted && (!present || !m.offersCompany(other, class)):
			cause = NotBeside
		case !neighbour.Wanted && present:
			cause = NotAway
		}
		if cause != Fits && !more(Refusal{Cause: cause, Neighbour: neighbour}) {
			return false
		}
	}
	return true
}

// BrokenRule returns nil if the class has the company that it wants on m.
func (m *Machine) BrokenRule(class *Class) *Neighbour {
	var first Refusal
	m.neighbourObjections(class, first.keep)
	return first.Neighbour
}

// offersCompany leaves out a task that must be away from the class's job, or the one would chase the other for ever.
func (m *Machine) offersCompany(job *Job, class *Class) bool {
	for _, p := range m.Placements {
		if p.JobId == job.Id && !p.Stopping() && !slices.Contains(neighboursOf(class.cell.VersionOf(p).Spec), Neighbour{Job: class.job}) {
			return true
		}
	}
	return false
}

// Spares reports whether the class leaves an occupant be for the sake of its company: the occupant is
// that company, or has it inside, or would evict it in turn and so have the class give the room back.
func (c *Cell) Spares(o Occupant, class *Class) bool {
	for _, neighbour := range class.Neighbours {
		other := c.jobsByName[neighbour.Job]
		if !neighbour.Wanted || other == nil {
			continue
		}
		inside := slices.ContainsFunc(c.machines[o.Machine].TasksInside(o.Id), func(p *cell.Placement) bool { return p.JobId == other.Id })
		if o.JobId == other.Id || inside || cell.Evicts(o.Priority(), other.Spec.GetPriority()) {
			return true
		}
	}
	return false
}

// PlacementsOf returns the job's placements on the machine, oldest first.
func (m *Machine) PlacementsOf(job *Job) []*cell.Placement {
	return slices.DeleteFunc(sortedValues(m.Placements), func(p *cell.Placement) bool { return p.JobId != job.Id })
}
