package constraints

import (
	"fmt"
	"strings"
	"sync"

	"borgcell/cell"
)

// Verdict is what an expression makes of a machine. Only Matches admits it.
type Verdict uint8

// The verdicts.
const (
	unevaluated Verdict = iota
	Matches
	Differs
	// Lacks means that the machine has no attribute that the expression needed.
	Lacks
	// Fails means another error, such as int("big").
	Fails
)

// Set is the machines that one expression matches, worked out as they are asked about.
// The caller numbers its machines densely; a number is called a slot.
type Set struct {
	Text string
	expr *expr

	mu       sync.Mutex
	bySlot   []Verdict
	byInputs map[string]Verdict
}

// NewSet returns the set for text. If text does not pass Check, the set is empty.
func NewSet(text string) *Set {
	compiled, _ := compile(text)
	return &Set{Text: text, expr: compiled, byInputs: map[string]Verdict{}}
}

// Verdict judges the machine in a slot.
func (s *Set) Verdict(slot int, machine *cell.Machine) Verdict {
	if s.expr == nil {
		return Fails
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot >= len(s.bySlot) {
		s.bySlot = append(s.bySlot, make([]Verdict, slot+1-len(s.bySlot))...)
	}
	if s.bySlot[slot] == unevaluated {
		key := s.expr.inputs.fingerprint(machine)
		if s.byInputs[key] == unevaluated {
			s.byInputs[key] = s.expr.evaluate(machine)
		}
		s.bySlot[slot] = s.byInputs[key]
	}
	return s.bySlot[slot]
}

// Invalidate must be called when the machine in a slot changes.
func (s *Set) Invalidate(slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot < len(s.bySlot) {
		s.bySlot[slot] = unevaluated
	}
}

// MissingAttrs returns the attributes that the expression names and the machine lacks.
func (s *Set) MissingAttrs(machine *cell.Machine) []string {
	var missing []string
	if s.expr != nil {
		for _, name := range s.expr.inputs.attrs {
			if _, ok := machine.GetInfo().GetAttrs()[name]; !ok {
				missing = append(missing, name)
			}
		}
	}
	return missing
}

// Seen lists what the expression reads of the machine, as in `attrs.zone is "c"`.
func (s *Set) Seen(machine *cell.Machine) string {
	if s.expr == nil {
		return ""
	}
	var parts []string
	for _, name := range s.expr.inputs.attrs {
		if value, ok := machine.GetInfo().GetAttrs()[name]; ok {
			parts = append(parts, fmt.Sprintf("attrs.%s is %q", name, value))
		}
	}
	for _, name := range s.expr.inputs.facts {
		parts = append(parts, fmt.Sprintf("%s is %#v", name, facts[name].value(machine).Value()))
	}
	return strings.Join(parts, ", ")
}
