package state

import (
	"fmt"
	"maps"
	"slices"

	"borgcell/cell"
	"borgcell/constraints"
)

// Class is an equivalence class: the tasks, of any number of jobs, that every machine treats alike.
type Class struct {
	Kind        cell.JobSpec_Kind
	Owner       string
	Priority    uint32
	Demand      cell.Amount
	Constraints []*constraints.Set
	Preferences []Preference
	FixedPorts  []uint32
	// AnyPorts is how many more ports a task needs, of any number.
	AnyPorts int

	key  string
	jobs int
}

// Preference is a weight that the machines of a set gain.
type Preference struct {
	*constraints.Set
	Weight int32
}

func (class *Class) fixesPort(port uint32) bool { return slices.Contains(class.FixedPorts, port) }

func (c *Cell) acquireClass(spec *cell.JobSpec) *Class {
	class := &Class{Kind: spec.Kind, Owner: spec.Owner, Priority: spec.GetPriority(), Demand: spec.Resources.Amount()}
	for _, port := range spec.Ports {
		if port.Number == 0 {
			class.AnyPorts++
		} else {
			class.FixedPorts = append(class.FixedPorts, port.Number)
		}
	}
	class.key = fmt.Sprintf("%d %s %d %d %d %d %q %#v", class.Kind, class.Owner, class.Priority, [cell.Dimensions]int64(class.Demand),
		class.FixedPorts, class.AnyPorts, spec.Constraints, spec.Prefer)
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
