package simulate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/state"
)

// inventory is a real cell taken apart, to be packed anew. Once made it is only read.
type inventory struct {
	now time.Time
	// base is the records that go with any choice of machines.
	base     []*state.Record
	machines []*cell.Machine
	// everywhere holds the every_machine jobs, which go with any choice too.
	everywhere []*state.Record
	// tied marks the machines that have data of a placed task.
	tied []bool
	// cohorts has those with the least choice of machines first.
	cohorts []*cohort
	tasks   int
	// pending counts the tasks that had no machine, and are left out.
	pending int
}

// A cohort is the jobs that suit the same machines.
type cohort struct {
	// suited holds indexes of the inventory's machines.
	suited  []int
	records []*state.Record
	demand  cell.Amount
	// domains is how many values of each attribute its most widely spread job has.
	domains map[string]int
}

func jobRecords(job *cell.Job, spec *cell.JobSpec) []*state.Record {
	return []*state.Record{
		{Kind: &state.Record_Version{Version: &cell.Version{JobId: job.Id, Number: 1, Spec: spec}}},
		{Kind: &state.Record_Job{Job: job}},
	}
}

// takeApart counts all machines that answer, drained or not, and all tasks that have a place.
func takeApart(c *state.Cell, now time.Time) *inventory {
	inv := &inventory{now: now}
	for _, record := range c.Records() {
		if owner := record.GetOwner(); owner != nil { // Quota is no matter of machines.
			owner = proto.CloneOf(owner)
			owner.Unlimited, owner.Minimum = true, nil
			inv.base = append(inv.base, &state.Record{Kind: &state.Record_Owner{Owner: owner}})
		} else if record.GetMeta() != nil || record.GetVolume() != nil {
			inv.base = append(inv.base, record)
		}
	}
	indexOf := map[string]int{}
	for m := range c.Machines() {
		if !m.Unreachable {
			info := proto.CloneOf(m.Info)
			info.Condition, indexOf[m.Name] = "", len(inv.machines)
			inv.machines = append(inv.machines, &cell.Machine{Name: m.Name, Info: info})
		}
	}
	inv.tied = make([]bool, len(inv.machines))
	empty := inv.emptyCell()
	for _, m := range inv.machines {
		empty.Apply(machineRecord(m))
	}
	byKey, byClass := map[string]*cohort{}, map[*state.Class]*cohort{}
	var sociable []*state.Job
	for _, job := range slices.SortedFunc(c.Jobs(), func(a, b *state.Job) int { return cmp.Compare(a.Id, b.Id) }) {
		if !job.Active() || job.IsCron() || job.Spec.Opportunistic {
			continue
		}
		inv.pending += int(job.Pending())
		placed := slices.DeleteFunc(job.PlacementsByIndex(), func(p *cell.Placement) bool {
			staying, _ := job.Pair(p.Index)
			return p.Stopping() || p.Leaving != nil && staying != nil || c.Machine(p.Machine).Unreachable
		})
		if inv.tasks += len(placed); job.Spec.Alloc != "" { // Its allocs stand for it.
			for _, p := range placed {
				inv.tied[indexOf[p.Machine]] = inv.tied[indexOf[p.Machine]] || job.Spec.Anchored()
			}
			continue
		}
		records := afresh(job, placed)
		if job.Spec.EveryMachine {
			inv.everywhere = append(inv.everywhere, records...)
			continue
		} else if len(placed) == 0 {
			continue
		}
		if byClass[job.Class] == nil {
			suited := suitedMachines(empty, job.Spec)
			key := fmt.Sprint(suited)
			if byKey[key] == nil {
				byKey[key] = &cohort{suited: suited, domains: map[string]int{}}
				inv.cohorts = append(inv.cohorts, byKey[key])
			}
			byClass[job.Class] = byKey[key]
		}
		byClass[job.Class].add(c, job, placed, records)
		for _, p := range placed {
			inv.tied[indexOf[p.Machine]] = inv.tied[indexOf[p.Machine]] || job.Spec.Anchored()
		}
		if len(job.Spec.Beside) > 0 {
			sociable = append(sociable, job)
		}
	}
	for _, job := range sociable {
		for _, neighbour := range job.Class.Neighbours {
			if other := c.JobNamed(neighbour.Job); neighbour.Wanted && other != nil && byClass[other.Class] != nil {
				inv.merge(byClass, byClass[job.Class], byClass[other.Class])
			}
		}
	}
	slices.SortStableFunc(inv.cohorts, func(a, b *cohort) int { return cmp.Compare(len(a.suited), len(b.suited)) })
	return inv
}

func (inv *inventory) emptyCell() *state.Cell { return state.FromRecords(inv.base) }

func machineRecord(m *cell.Machine) *state.Record {
	return &state.Record{Kind: &state.Record_Machine{Machine: m}}
}

// afresh returns the records of a job that has just been submitted, with a task for each placement.
func afresh(job *state.Job, placed []*cell.Placement) []*state.Record {
	spec := proto.CloneOf(job.Spec)
	spec.Scheduler, spec.MaxParallel, spec.TimeLimit = "", 0, nil
	record := &cell.Job{Id: job.Id, Name: job.Name, Version: 1, RunnableVersion: 1, FirstVersion: 1}
	var homes []*state.Record
	switch {
	case spec.EveryMachine:
	case !spec.Anchored() || spec.Gang:
		record.Replicas = uint32(len(placed))
	default: // A task finds its data by its index.
		for _, p := range placed {
			if p.Index > record.Replicas {
				record.Vacant = append(record.Vacant, record.Replicas, p.Index)
			}
			record.Replicas = p.Index + 1
			homes = append(homes, &state.Record{Kind: &state.Record_Task{Task: &cell.Task{JobId: job.Id, Index: p.Index, Past: &cell.Past{Home: p.Machine}}}})
		}
	}
	return append(jobRecords(record, spec), homes...)
}

// suitedMachines returns the slots of the machines that would take a task if they were empty, whatever its neighbours.
func suitedMachines(empty *state.Cell, spec *cell.JobSpec) (slots []int) {
	spec = proto.CloneOf(spec)
	spec.Beside, spec.AwayFrom = nil, nil
	probe := &cell.Job{Id: empty.Meta().LastId + 1, Name: spec.JobName(), Version: 1}
	records := jobRecords(probe, spec)
	for _, record := range records {
		empty.Apply(record)
	}
	class := empty.Job(probe.Id).Class
	for m := range empty.Machines() {
		if m.Suits(class) && class.Demand.Within(m.Capacity) {
			slots = append(slots, m.Slot)
		}
	}
	for _, record := range slices.Backward(records) {
		empty.Apply(&state.Record{Kind: record.Kind, Deleted: true})
	}
	return slots
}

func (co *cohort) add(c *state.Cell, job *state.Job, placed []*cell.Placement, records []*state.Record) {
	co.records, co.demand = append(co.records, records...), co.demand.Plus(job.Class.Demand.Times(int64(len(placed))))
	for _, attr := range job.Spec.Spread {
		values := map[string]bool{}
		for _, p := range placed {
			values[c.Machine(p.Machine).Info.Attrs[attr]] = true
		}
		co.domains[attr] = max(co.domains[attr], len(values))
	}
}

// merge has jobs packed together of which one must be beside the other.
func (inv *inventory) merge(byClass map[*state.Class]*cohort, into, other *cohort) {
	if into == other {
		return
	}
	into.suited = slices.Compact(slices.Sorted(slices.Values(slices.Concat(into.suited, other.suited))))
	into.records, into.demand = append(into.records, other.records...), into.demand.Plus(other.demand)
	for attr, values := range other.domains {
		into.domains[attr] = max(into.domains[attr], values)
	}
	for class, co := range byClass {
		if co == other {
			byClass[class] = into
		}
	}
	inv.cohorts = slices.DeleteFunc(inv.cohorts, func(co *cohort) bool { return co == other })
}
