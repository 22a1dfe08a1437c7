package cell

import (
	"math"
	"slices"
)

const (
	maxPorts = 64
	// Lower ports need root, which tasks never are.
	lowestPort     = 1024
	maxExpressions = 32
	maxWeight      = 1000
	maxSpreadKeys  = 4
)

func (v *validator) ports() {
	if !v.atMost("ports", len(v.spec.Ports), maxPorts) {
		return
	}
	names, numbers := map[string]bool{}, map[uint32]string{}
	for _, port := range v.spec.Ports {
		name, number := port.GetName(), port.GetNumber()
		if err := CheckLabel(name); err != nil {
			v.fail("ports", name, "%v", err)
		} else if names[name] {
			v.fail("ports", name, "%s is listed twice", quote(name))
		}
		switch other, taken := numbers[number]; {
		case number == 0:
		case number < lowestPort || number > math.MaxUint16:
			v.fail("ports", name, "%s cannot be port %d: tasks never run as root, so choose from %d to %d", quote(name), number, lowestPort, math.MaxUint16)
		case taken:
			v.fail("ports", name, "%s and %s are both port %d", quote(other), quote(name), number)
		}
		names[name], numbers[number] = true, name
	}
}

func (v *validator) placement() {
	v.scheduler()
	v.opportunistic()
	s := v.spec
	if v.atMost("constraints", len(s.Constraints), maxExpressions) {
		for _, expr := range s.Constraints {
			v.expression("constraints", expr)
		}
	}
	if v.atMost("prefer", len(s.Prefer), maxExpressions) {
		for _, expr := range sortedKeys(s.Prefer) {
			v.expression("prefer", expr)
			if weight := s.Prefer[expr]; weight < -maxWeight || weight > maxWeight {
				v.fail("prefer", expr, "the weight %d is outside %d to %d", weight, -maxWeight, maxWeight)
			}
		}
	}
	if v.atMost("spread", len(s.Spread), maxSpreadKeys) {
		for i, key := range s.Spread {
			if err := CheckKey("an attribute", key); err != nil {
				v.fail("spread", key, "%v", err)
			} else if slices.Contains(s.Spread[:i], key) {
				v.fail("spread", key, "%s is listed twice", quote(key))
			}
		}
	}
	if s.MaxPerMachine > MaxReplicas {
		v.fail("max_per_machine", "", "%d is over the limit of %d", s.MaxPerMachine, MaxReplicas)
	}
	if err := CheckLabel(s.Pool); err != nil && s.Pool != "" {
		v.fail("pool", "", "%v", err)
	}
}

func (v *validator) expression(field, expr string) {
	if !v.plainText(field, expr, expr) {
		return
	}
	if err := v.checkCEL(expr); err != nil {
		v.fail(field, expr, "%v", err)
	}
}
