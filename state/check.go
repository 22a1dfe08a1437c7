package state

import (
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/constraints"
)

// Cause is a reason why a machine cannot take a task.
type Cause uint8

// The causes, in the order in which they are looked for. Those before NoRoom stand whatever room is made.
const (
	Fits Cause = iota
	OtherPool
	Barred
	Unreachable
	Draining
	Condition
	Quarantined
	OtherOwner
	NoRuntime
	OtherArchitecture
	Unmatched
	NotBeside
	NotAway
	Ephemeral
	PathBarred
	NoRoom
	PortTaken
	NoPorts
	PathWritten
	Held
	MachineLimit
	// QueueFull is only for an opportunistic task.
	QueueFull
	// NoAlloc is only for a task that runs in an alloc.
	NoAlloc
)

// Refusal is a cause and its particulars. The zero Refusal means that the task fits.
type Refusal struct {
	Cause Cause
	// For Unmatched.
	Constraint *constraints.Set
	Verdict    constraints.Verdict
	// For NotBeside and NotAway.
	Neighbour *Neighbour
	// For NoRoom.
	Dimension cell.Dimension
	// For PortTaken.
	Port uint32
	// For Ephemeral, PathBarred and PathWritten.
	Mount *cell.Mount
}

// more takes a refusal, and says whether to look for others.
type more func(Refusal) bool

func (first *Refusal) keep(refusal Refusal) bool {
	*first = refusal
	return false
}

// Check returns the first reason why m cannot take a task of job, which must be Active,
// without evicting anything. The schedulers, the committer and `why` all go by it.
func Check(job *Job, m *Machine, now time.Time) Refusal {
	refusal := CheckClass(job.Class, m, now)
	if refusal.Cause == Fits && job.AtLimitOn(m) {
		refusal.Cause = MachineLimit
	}
	return refusal
}

// CheckClass is the part of Check that holds for every job of a class. It holds until the
// machine's Stamp changes, and is the same at any time unless the machine has a Hold. For an opportunistic class it also depends on the Backlog.
func CheckClass(class *Class, m *Machine, now time.Time) (first Refusal) {
	_ = m.objections(class, first.keep) && m.shortages(class, now, first.keep)
	return first
}

// AtLimitOn is the rest of Check.
func (j *Job) AtLimitOn(m *Machine) bool {
	limit := j.Spec.MachineLimit()
	return limit > 0 && j.CountOn(m) >= limit
}

// Suits reports whether m would take a task of the class if it had the room.
func (m *Machine) Suits(class *Class) bool {
	var first Refusal
	return m.objections(class, first.keep)
}

// Refusals returns every reason why m cannot take a task of job, Check's first.
func Refusals(job *Job, m *Machine, now time.Time) []Refusal {
	var all []Refusal
	collect := func(refusal Refusal) bool {
		all = append(all, refusal)
		return true
	}
	m.objections(job.Class, collect)
	m.shortages(job.Class, now, collect)
	if job.AtLimitOn(m) {
		all = append(all, Refusal{Cause: MachineLimit})
	}
	return all
}

// objections, and the functions like it, return false as soon as more does.
func (m *Machine) objections(class *Class, more more) bool {
	info := m.Info
	if info.Pool != class.Pool && !more(Refusal{Cause: OtherPool}) ||
		info.Pool == class.Pool && class.barred && !more(Refusal{Cause: Barred}) ||
		m.outOfTouch() && !more(Refusal{Cause: Unreachable}) ||
		m.closedTo(class) && !more(Refusal{Cause: Draining}) ||
		info.Condition != "" && !more(Refusal{Cause: Condition}) ||
		m.QuarantinedUntilMs != 0 && !more(Refusal{Cause: Quarantined}) ||
		info.SoleOwner != "" && info.SoleOwner != class.Owner && !more(Refusal{Cause: OtherOwner}) ||
		class.Container && !m.runsImage(class, more) {
		return false
	}
	for _, set := range class.Constraints {
		verdict := set.Verdict(m.Slot, m.Machine)
		if verdict != constraints.Matches && !more(Refusal{Cause: Unmatched, Constraint: set, Verdict: verdict}) {
			return false
		}
	}
	return (class.Neighbours == nil || m.neighbourObjections(class, more)) && (len(class.Mounts) == 0 || m.mountObjections(class, more))
}

func (m *Machine) shortages(class *Class, now time.Time, more more) bool {
	if class.Opportunistic {
		return m.queueShortages(class, more)
	}
	roomy, free := true, m.FreeFor(class)
	for d := range cell.Dimensions {
		if need := class.Demand[d]; need > 0 && (need > free[d] || d == cell.GPU && m.Lacks(&m.Used, class.Demand, d)) {
			if roomy = false; !more(Refusal{Cause: NoRoom, Dimension: d}) {
				return false
			}
		}
	}
	return m.portShortages(class, more) && m.pathShortages(class, more) && (!roomy || !m.heldAgainst(class, m.Used.Amount, m.prod, now) || more(Refusal{Cause: Held}))
}

func (m *Machine) portShortages(class *Class, more more) bool {
	for _, port := range class.FixedPorts {
		if m.portTaken(port) && !more(Refusal{Cause: PortTaken, Port: port}) {
			return false
		}
	}
	return class.AnyPorts == 0 || m.hasPorts(class.AnyPorts, class.FixedPorts) || more(Refusal{Cause: NoPorts})
}

// heldAgainst reports whether a task of the class, beside what is used and the part of it that is prod, would delay the machine's hold.
func (m *Machine) heldAgainst(class *Class, used, prod cell.Amount, now time.Time) bool {
	if m.Hold == nil {
		return false
	}
	holder := m.Holder.Class
	switch {
	case class == holder, class.Priority > holder.Priority, cell.Evicts(holder.Priority, class.Priority):
		return false
	case class.Runtime > 0 && now.Add(class.Runtime).UnixMilli() <= m.Hold.ReadyByMs:
		return false
	case class.Demand[cell.GPU] > 0 && holder.Demand[cell.GPU] > 0: // Sums cannot tell whether a whole device would be left.
		return true
	}
	short := !class.Demand.FitsIn(m.free(holder, used, prod).Minus(holder.Demand.Times(int64(m.Hold.Tasks))))
	return short || slices.ContainsFunc(class.FixedPorts, holder.fixesPort)
}

// runsImage is the part of objections that is only for a class of containers.
func (m *Machine) runsImage(class *Class, more more) bool {
	builtForIt := len(class.Architectures) == 0 || slices.Contains(class.Architectures, m.Info.Arch)
	return (m.Info.Runtime != "" || more(Refusal{Cause: NoRuntime})) && (builtForIt || more(Refusal{Cause: OtherArchitecture}))
}
