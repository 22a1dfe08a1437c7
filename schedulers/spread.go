package schedulers

import (
	"math"

	"borgcell/state"
)

// domains numbers the values of one attribute from 1. A machine that lacks it is in domain 0.
type domains struct {
	bySlot []int32
	values int
}

// domainIndex is by attribute, and holds until a machine changes.
type domainIndex map[string]*domains

// maxIndexedAttrs bounds the index, whose keys are the users' to choose.
const maxIndexedAttrs = 64

func (index domainIndex) of(c *state.Cell, attr string) *domains {
	if known := index[attr]; known != nil {
		return known
	}
	if len(index) == maxIndexedAttrs {
		clear(index)
	}
	numbers, bySlot := map[string]int32{}, make([]int32, len(c.Slots()))
	for m := range c.Machines() {
		if value, ok := m.Info.Attrs[attr]; ok {
			if numbers[value] == 0 {
				numbers[value] = int32(len(numbers) + 1)
			}
			bySlot[m.Slot] = numbers[value]
		}
	}
	index[attr] = &domains{bySlot, len(numbers)}
	return index[attr]
}

// A machine that lacks a spread attribute is in no known failure domain, and is the last resort.
const unknownDomain = 1 << 24

// spread counts a job's tasks by domain, for each of its spread attributes.
type spread []domainCounts

type domainCounts struct {
	*domains
	tasks []int32
}

func newSpread(c *state.Cell, index domainIndex, job *state.Job) (s spread) {
	if len(job.Spec.Spread) == 0 {
		return nil
	}
	for _, attr := range job.Spec.Spread {
		domains := index.of(c, attr)
		tasks := make([]int32, 1+domains.values)
		tasks[0] = unknownDomain
		s = append(s, domainCounts{domains, tasks})
	}
	for m, tasks := range job.Machines() {
		s.count(m, int32(tasks))
	}
	return s
}

// count must be told of each task that is placed.
func (s spread) count(m *state.Machine, tasks int32) {
	for _, attr := range s {
		if domain := attr.bySlot[m.Slot]; domain != 0 {
			attr.tasks[domain] += tasks
		}
	}
}

// crowding counts the job's tasks that share a domain with the machine in a slot.
func (s spread) crowding(slot int) (sum int) {
	for _, attr := range s {
		sum += int(attr.tasks[attr.bySlot[slot]])
	}
	return sum
}

// least returns a crowding that no machine is below.
func (s spread) least() (sum int) {
	for _, attr := range s {
		least := int32(math.MaxInt32)
		for _, tasks := range attr.tasks {
			if least = min(least, tasks); least == 0 {
				break
			}
		}
		sum += int(least)
	}
	return sum
}

// site is a domain of each spread attribute, of which a job has at most four.
type site [4]int32

func (s spread) siteOf(m *state.Machine) (result site) {
	for i, attr := range s {
		result[i] = attr.bySlot[m.Slot]
	}
	return result
}
