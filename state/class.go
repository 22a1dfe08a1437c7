package state

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/constraints"
)

// Class is an equivalence class: the tasks, of any number of jobs, that every machine treats alike.
type Class struct {
	Kind     cell.JobSpec_Kind
	Owner    string
	Priority uint32
	Demand   cell.Amount
	Pool     string
	// Runtime is the longest that a placement can last, or zero if nothing bounds it.
	Runtime     time.Duration
	Constraints []*constraints.Set
	Preferences []Preference
	FixedPorts  []uint32
	// AnyPorts is how many more ports a task needs, of any number.
	AnyPorts int
	// Mounts are those of any one of its jobs. Only the volumes' names may differ.
	Mounts []*cell.Mount
	// Container is set for tasks with an image. Architectures, unless empty, are all that it is built for.
	Container     bool
	Architectures []string
	// Neighbours are the jobs that it must be beside or away from.
	Neighbours   []Neighbour
	EveryMachine bool
	// Opportunistic tasks join a queue, and take no room.
	Opportunistic bool

	// barred is set while the owner may not use the pool.
	barred bool
	cell   *Cell
	// job is set if there are Neighbours, and the class then has no other.
	job   string
	stake *stake
	key   string
	jobs  int
}

// Preference is a weight that the machines of a set gain.
type Preference struct {
	*constraints.Set
	Weight int32
}

// Band returns the band of the class's priority.
func (class *Class) Band() cell.Band { return cell.BandOf(class.Priority) }

// runtime bounds how long a placement with some retries left goes on, or is zero if nothing does.
func runtime(spec *cell.JobSpec, retries uint32) time.Duration {
	const longest = 10 * 365 * cell.Day
	if spec.TimeLimit == nil {
		return 0
	}
	attempt := spec.TimeLimit.AsDuration() + spec.Grace.AsDuration() + spec.SidecarTime()
	if spec.Gang { // It is placed anew for each retry.
		retries = 0
	}
	pause := max(spec.Backoff.AsDuration(), time.Minute)
	return time.Duration(min(float64(attempt)+float64(retries)*float64(attempt+pause), float64(longest)))
}

func (class *Class) fixesPort(port uint32) bool { return slices.Contains(class.FixedPorts, port) }

func (c *Cell) acquireClass(spec *cell.JobSpec) *Class {
	class := &Class{
		Kind: spec.Kind, Owner: spec.Owner, Priority: spec.GetPriority(), Demand: spec.Resources.Amount(),
		Pool: spec.Pool, Runtime: runtime(spec, spec.Retries), barred: !c.pools[spec.Pool].admits(spec.Owner), stake: c.stakeOf(spec),
		Neighbours: neighboursOf(spec), EveryMachine: spec.EveryMachine, Opportunistic: spec.Opportunistic, cell: c,
	}
	for _, port := range spec.Ports {
		if port.Number == 0 {
			class.AnyPorts++
		} else {
			class.FixedPorts = append(class.FixedPorts, port.Number)
		}
	}
	class.key = fmt.Sprintf("%d %s %d %d %d %d %q %#v", class.Kind, class.Owner, class.Priority, [cell.Dimensions]int64(class.Demand),
		class.FixedPorts, class.AnyPorts, spec.Constraints, spec.Prefer)
	class.key += fmt.Sprint(" ", class.Pool, " ", class.Runtime, " ", class.Opportunistic)
	class.Mounts, class.key = spec.Volumes, class.key+mountsKey(spec.Volumes)
	if spec.Image != nil {
		class.Container, class.Architectures = true, spec.Image.Architectures
		class.key += fmt.Sprintf(" image %q", class.Architectures)
	}
	if class.Neighbours != nil {
		class.job = spec.JobName()
		class.key += fmt.Sprint(" ", class.job, class.Neighbours)
	}
	if spec.Gang || spec.Alloc != "" || spec.EveryMachine { // Whether these fit is a matter of the job.
		class.key += " " + spec.Name
	}
	if known := c.classes[class.key]; known != nil {
		known.jobs++
		return known
	}
	for _, text := range spec.Constraints {
		class.Constraints = append(class.Constraints, c.acquireSet(text))
	}
	for _, text := range slices.Sorted(maps.Keys(spec.Prefer)) {
		class.Preferences = append(class.Preferences, Preference{c.acquireSet(text), spec.Prefer[text]})
	}
	class.jobs, c.classes[class.key] = 1, class
	return class
}

func (c *Cell) releaseClass(class *Class) {
	if class.jobs--; class.jobs > 0 {
		return
	}
	delete(c.classes, class.key)
	for _, set := range class.Constraints {
		c.releaseSet(set)
	}
	for _, preference := range class.Preferences {
		c.releaseSet(preference.Set)
	}
}

func (c *Cell) acquireSet(text string) *constraints.Set {
	if c.sets[text] == nil {
		c.sets[text] = &sharedSet{Set: constraints.NewSet(text)}
	}
	c.sets[text].classes++
	return c.sets[text].Set
}

func (c *Cell) releaseSet(set *constraints.Set) {
	if c.sets[set.Text].classes--; c.sets[set.Text].classes == 0 {
		delete(c.sets, set.Text)
	}
}
