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

// Needs reports whether the class must be beside the job of that name.
func (class *Class) Needs(job string) bool {
	return slices.Contains(class.Neighbours, Neighbour{job, true})
}

// neighbourObjections takes a task that is stopping for no company, and still for a nuisance.
func (m *Machine) neighbourObjections(class *Class, more more) bool {
	for i := range class.Neighbours {
		neighbour := &class.Neighbours[i]
		other := class.cell.jobsByName[neighbour.Job]
		present := other != nil && other.CountOn(m) > 0
		if neighbour.Wanted && !(present && m.keepsTaskOf(other)) && !more(Refusal{Cause: NotBeside, Neighbour: neighbour}) ||
			!neighbour.Wanted && present && !more(Refusal{Cause: NotAway, Neighbour: neighbour}) {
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

func (m *Machine) keepsTaskOf(job *Job) bool {
	for _, p := range m.Placements {
		if p.JobId == job.Id && !p.Stopping() {
			return true
		}
	}
	return false
}

// PlacementsOf returns the job's placements on the machine, oldest first.
func (m *Machine) PlacementsOf(job *Job) []*cell.Placement {
	return slices.DeleteFunc(sortedValues(m.Placements), func(p *cell.Placement) bool { return p.JobId != job.Id })
}
