package state

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/identity"
)

// idsPerMilli is a shift. No cell gives out 4,096 ids a millisecond, so the clock stays ahead of every earlier incarnation.
const idsPerMilli = 12

// Restore makes a cell that was read from a backup a new incarnation, in which a new key is an admin's.
// Whatever became of the cell after the backup, no id is used twice and no placement is launched twice.
func (tx *Tx) Restore(admin identity.Identity, backedUp time.Time) {
	meta := proto.CloneOf(tx.meta)
	meta.Incarnation = max(meta.Incarnation+1, uint64(tx.Now().Unix()))
	meta.LastId = max(tx.lastID, uint64(tx.now)<<idsPerMilli)
	meta.Skipped = append(meta.Skipped, &cell.IdRange{After: tx.lastID, Through: meta.LastId})
	tx.lastID = meta.LastId
	tx.put(meta.record())
	tx.updateUser(tx.users[admin.Name], func(user *User) {
		user.Role, user.Revoked, user.KeyIds = Admin, false, append(user.KeyIds, admin.KeyID)
	})
	message := "the cell " + meta.Name
	if !backedUp.IsZero() {
		message += ", as it was at " + backedUp.UTC().Format(time.RFC3339)
	}
	tx.log(&cell.Event{Kind: "restored", Message: message})

	tx.freeze(backedUp)
	tx.reprieveVolumes()
	for _, m := range sortedValues(tx.machines) {
		tx.updateMachine(m, func(record *cell.Machine) { record.Survey = cell.Machine_AWAITED })
		for _, p := range sortedValues(m.Placements) {
			inherited := proto.CloneOf(p)
			inherited.Inherited, inherited.Gated = true, false // Its borglet has to be asked about it.
			tx.put(placementRecord(inherited))
		}
	}
	for _, job := range sortedValues(tx.jobs) {
		tx.releaseHolds(job)
		tx.gateOnMachines(job)
		tx.restoreCron(job)
	}
}

func (c *Cell) restored() bool { return len(c.meta.GetSkipped()) > 0 }

// Paused reports whether a restored cell is still waiting to hear what its machines run. Until then it starts, stops and gives up nothing of its own accord.
func (c *Cell) Paused() bool { return c.surveys[cell.Machine_AWAITED] > 0 }

// MachinesWith returns, in order, the names of the machines whose survey stands so.
func (c *Cell) MachinesWith(survey cell.Machine_Survey) (names []string) {
	for m := range c.Machines() {
		if m.Survey == survey {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (m *Machine) outOfTouch() bool { return m.Unreachable || m.Survey != cell.Machine_SURVEYED }

// unheard counts the machines of the backup that may be running anything.
func (c *Cell) unheard() int {
	return c.surveys[cell.Machine_AWAITED] + c.surveys[cell.Machine_OVERDUE]
}

// Surveyed takes in what a machine runs beyond the backup's placements. Only its first survey counts.
func (tx *Tx) Surveyed(m *Machine, found []*cell.Unknown) {
	if m.Survey == cell.Machine_SURVEYED {
		return
	}
	// In the order of their commits, which puts an alloc before its tasks.
	found = slices.SortedFunc(slices.Values(found), func(a, b *cell.Unknown) int { return cmp.Compare(a.GetPlacement().GetId(), b.GetPlacement().GetId()) })
	var added []*cell.Unknown
	for _, described := range found {
		if id := described.GetPlacement().GetId(); m.Placements[id] == nil && m.Unknown[id] == nil && tx.plausible(described) {
			unknown := proto.CloneOf(described)
			p := unknown.Placement
			p.Machine, p.Inherited, p.Progress, p.Gated, p.Lost = m.Name, true, nil, false, false
			p.Leaving, p.Restart = nil, false
			tx.put(unknownRecord(unknown))
			added = append(added, described)
		}
	}
	if len(added) > 0 && m.Drain != nil {
		tx.updateMachine(m, func(record *cell.Machine) { record.Drain = nil })
		tx.logMachine("undrained", m, "it was given tasks after the backup")
	}
	for _, unknown := range added {
		tx.matchTask(unknown.Job, unknown.Placement.Index)
	}
	// Only now, so that a task that finished while the cell had no master keeps its result.
	for _, unknown := range added {
		if m.Unknown[unknown.Placement.Id] != nil {
			tx.logUnknown("unknown", m.Unknown[unknown.Placement.Id], "the backup does not know this run, and it goes on")
		}
		tx.Report(m, unknown.Placement.Id, unknown.Placement.Progress)
	}
	tx.setSurvey(m, cell.Machine_SURVEYED)
}

// plausible keeps a faulty borglet from upsetting the cell's sums.
func (c *Cell) plausible(unknown *cell.Unknown) bool {
	p, demand := unknown.Placement, unknown.Resources.Amount()
	name, err := cell.ParseName(cell.TaskName(unknown.Job, p.GetIndex()), "")
	return err == nil && name.JobName() == unknown.Job && cell.InRanges(c.meta.Skipped, p.GetId()) &&
		slices.Min(demand[:]) >= 0 && slices.Max(demand[:]) <= cell.MaxSize &&
		!slices.ContainsFunc(p.Gpus, func(device uint32) bool { return device >= cell.MaxGPUs })
}

func (tx *Tx) setSurvey(m *Machine, survey cell.Machine_Survey) {
	if m.Survey == survey {
		return
	}
	paused, unheard := tx.Paused(), tx.unheard()
	tx.updateMachine(m, func(record *cell.Machine) { record.Survey = survey })
	resumes := paused && !tx.Paused()
	if resumes || unheard > 0 && tx.unheard() == 0 {
		for _, job := range sortedValues(tx.jobs) {
			tx.matchJob(job)
		}
	}
	if resumes {
		tx.ExtendDeadlines()
		tx.log(&cell.Event{Kind: "resumed", Message: fmt.Sprintf("scheduling goes on, with %s not heard from and %s",
			cell.Count(tx.unheard(), "machine"), cell.Count(len(tx.Unknowns()), "unknown task"))})
	}
}

// gateOnMachines holds back an at_most_once job for as long as a copy of any task could be running unseen.
func (tx *Tx) gateOnMachines(job *Job) {
	if awaits := job.Active() && job.Spec.AtMostOnce && tx.unheard() > 0; awaits != job.AwaitsMachines {
		tx.releaseHolds(job)
		tx.updateJob(job, func(record *cell.Job) { record.AwaitsMachines = awaits })
	}
}

// mayHidePinned reports whether forgetting the machine could let an at_most_once task start beside an unknown copy.
func (c *Cell) mayHidePinned(m *Machine) bool {
	for _, unknown := range m.Unknown {
		if job := c.jobsByName[unknown.Job]; unknown.AtMostOnce || job != nil && job.Spec.AtMostOnce {
			return true
		}
	}
	if m.Survey == cell.Machine_OVERDUE {
		for _, job := range c.jobs {
			if job.AwaitsMachines && job.Active() {
				return true
			}
		}
	}
	return false
}
