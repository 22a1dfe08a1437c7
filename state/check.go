package state

import (
	"borgcell/cell"
	"borgcell/constraints"
)

// Cause is a reason why a machine cannot take a task.
type Cause uint8

// The causes, in the order in which they are looked for.
const (
	Fits Cause = iota
	Unreachable
	Condition
	Quarantined
	OtherOwner
	Unmatched
	NoRoom
	PortTaken
	NoPorts
	MachineLimit
)

// Refusal is a cause and its particulars. The zero Refusal means that the task fits.
type Refusal struct {
	Cause Cause
	// For Unmatched.
	Constraint *constraints.Set
	Verdict    constraints.Verdict
	// For NoRoom.
	Dimension cell.Dimension
	// For PortTaken.
	Port uint32
}

// Check returns the first reason why m cannot take a task of job, which must be
// Active. The schedulers, the committer and `why` all go by it.
func Check(job *Job, m *Machine) Refusal {
	refusal := CheckClass(job.Class, m)
	if refusal.Cause == Fits && job.AtLimitOn(m) {
		refusal.Cause = MachineLimit
	}
	return refusal
}

// CheckClass is the part of Check that holds for every job of a class until the machine's Stamp changes.
func CheckClass(class *Class, m *Machine) (first Refusal) {
	eachRefusal(class, m, func(refusal Refusal) bool {
		first = refusal
		return false
	})
	return first
}

// AtLimitOn is the rest of Check.
func (j *Job) AtLimitOn(m *Machine) bool {
	return j.Spec.MaxPerMachine > 0 && j.CountOn(m) >= j.Spec.MaxPerMachine
}

// Refusals returns every reason why m cannot take a task of job, Check's first.
func Refusals(job *Job, m *Machine) []Refusal {
	var all []Refusal
	eachRefusal(job.Class, m, func(refusal Refusal) bool {
		all = append(all, refusal)
		return true
	})
	if job.AtLimitOn(m) {
		all = append(all, Refusal{Cause: MachineLimit})
	}
	return all
}

func eachRefusal(class *Class, m *Machine, more func(Refusal) bool) {
	if m.Unreachable && !more(Refusal{Cause: Unreachable}) {
		return
	}
	if m.Info.Condition != "" && !more(Refusal{Cause: Condition}) {
		return
	}
	if m.QuarantinedUntilMs != 0 && !more(Refusal{Cause: Quarantined}) {
		return
	}
	if m.Info.SoleOwner != "" && m.Info.SoleOwner != class.Owner && !more(Refusal{Cause: OtherOwner}) {
		return
	}
	for _, set := range class.Constraints {
		verdict := set.Verdict(m.Slot, m.Machine)
		if verdict != constraints.Matches && !more(Refusal{Cause: Unmatched, Constraint: set, Verdict: verdict}) {
			return
		}
	}
	for d := range cell.Dimensions {
		if need := class.Demand[d]; need > 0 && need > m.Capacity[d]-m.Used[d] && !more(Refusal{Cause: NoRoom, Dimension: d}) {
			return
		}
	}
	for _, port := range class.FixedPorts {
		if m.portTaken(port) && !more(Refusal{Cause: PortTaken, Port: port}) {
			return
		}
	}
	if class.AnyPorts > 0 && !m.hasPorts(class.AnyPorts, class.FixedPorts) {
		more(Refusal{Cause: NoPorts})
	}
}
