package outsiders

import (
	"cmp"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/schedulers/protocol"
	"borgcell/state"
)

// A division plays out, on paper, what would happen if each framework took all that it was offered:
// the highest priority goes first, and within that the owner with the smallest weighted dominant share.
type division struct {
	cell *state.Cell
	now  time.Time
	// These are what has been allotted so far.
	onMachine map[*state.Machine]cell.Amount
	toOwner   map[stake]allotted
	// toFramework counts what its jobs have already, too. It settles ties, as between frameworks of one owner.
	toFramework map[*framework]cell.Amount
}

// stake is what a share is counted in.
type stake struct {
	owner, pool string
	band        cell.Band
}

type allotted struct {
	tasks  int
	amount cell.Amount
}

func stakeOf(class *state.Class) stake { return stake{class.Owner, class.Pool, class.Band()} }

// A bid is pending tasks of one framework that every machine treats alike.
type bid struct {
	framework *framework
	class     *state.Class
	// The first of the jobs is being served, from the index next on, and has had taken tasks.
	jobs        []*state.Job
	next, taken uint32
	// machines may yet have room. The first has been allotted onFirst tasks.
	machines []*state.Machine
	onFirst  int64
	// anchored is set if the bid is for the task next alone.
	anchored bool
}

type allotment struct {
	machine *state.Machine
	tasks   int64
}

// divide returns the asker's part, up to about a turn's worth of claims.
func divide(c *state.Cell, now time.Time, asker *framework, rivals []*framework) (offers []*protocol.Offer) {
	if c.Paused() {
		return nil
	}
	d := &division{cell: c, now: now, onMachine: map[*state.Machine]cell.Amount{}, toOwner: map[stake]allotted{}, toFramework: map[*framework]cell.Amount{}}
	bids := d.bidsOf(asker)
	own := len(bids)
	for _, rival := range rivals {
		bids = append(bids, d.bidsOf(rival)...)
	}
	byMachine := map[*state.Machine]*protocol.Offer{}
	for claims := 0; own > 0 && claims < claimsPerTurn; {
		b := slices.MinFunc(bids, d.compare)
		job := b.jobs[0]
		if b.framework == asker && job.Spec.Gang && claims+int(job.Pending()) > protocol.MaxClaims { // It could not accept them all at once.
			break
		}
		for _, a := range d.allot(b) {
			if b.framework != asker {
				continue
			}
			offer := byMachine[a.machine]
			if offer == nil {
				offer = &protocol.Offer{Machine: a.machine.Name, Attrs: a.machine.Info.Attrs}
				byMachine[a.machine], offers = offer, append(offers, offer)
			}
			offer.Resources = offer.Resources.Amount().Plus(b.class.Demand.Times(a.tasks)).Resources()
			for range a.tasks {
				index, _ := job.NextPending(b.next)
				offer.Claims = append(offer.Claims, &protocol.Claim{Job: job.Name, Version: job.Version, Index: index, Machine: offer.Machine})
				b.next, claims = index+1, claims+1
			}
		}
		if b.taken == b.wanted() {
			b.jobs, b.next, b.taken = b.jobs[1:], 0, 0
		}
		if len(b.jobs) == 0 || len(b.machines) == 0 {
			if bids = slices.DeleteFunc(bids, func(other *bid) bool { return other == b }); b.framework == asker {
				own--
			}
		}
	}
	return offers
}

func (d *division) bidsOf(f *framework) (bids []*bid) {
	byClass := map[*state.Class]*bid{}
	jobs := d.cell.JobsOfScheduler(f.name)
	slices.SortStableFunc(jobs, func(a, b *state.Job) int { return cmp.Compare(a.SubmittedMs, b.SubmittedMs) })
	for _, job := range jobs {
		d.toFramework[f] = d.toFramework[f].Plus(job.Used)
		fresh := bid{framework: f, class: job.Class, jobs: []*state.Job{job}, machines: d.cell.Slots()}
		switch known := byClass[job.Class]; {
		case !job.Placeable():
		case job.Spec.Anchored() && !job.Spec.Gang:
			bids = append(bids, d.anchoredBids(fresh)...)
		case job.Spec.MaxPerMachine > 0: // A gang has a class of its own anyway.
			bids = append(bids, &fresh)
		case known != nil:
			known.jobs = append(known.jobs, job)
		default:
			bids, byClass[job.Class] = append(bids, &fresh), &fresh
		}
	}
	return bids
}

// anchoredBids has one for each task, since its data may tie it to one machine.
func (d *division) anchoredBids(whole bid) (bids []*bid) {
	job := whole.jobs[0]
	for index, ok := job.NextPending(0); ok && len(bids) < min(claimsPerTurn, int(job.Startable())); index, ok = job.NextPending(index + 1) {
		anchor, one := d.cell.AnchorOf(job, index), whole
		if one.next, one.anchored = index, true; anchor.Machine != nil {
			one.machines = []*state.Machine{anchor.Machine}
		}
		if anchor.Trouble == nil {
			bids = append(bids, &one)
		}
	}
	return bids
}

func (b *bid) wanted() uint32 {
	if b.anchored {
		return 1
	}
	return b.jobs[0].Startable()
}

func (d *division) compare(a, b *bid) int {
	if a.class.Priority != b.class.Priority {
		return cmp.Compare(b.class.Priority, a.class.Priority)
	}
	ownerShare := func(b *bid) float64 {
		more := d.toOwner[stakeOf(b.class)]
		return d.cell.ShareWith(b.class, more.tasks, more.amount)
	}
	frameworkShare := func(b *bid) float64 { return d.toFramework[b.framework].DominantShare(d.cell.Capacity()) }
	return cmp.Or(cmp.Compare(ownerShare(a), ownerShare(b)), cmp.Compare(frameworkShare(a), frameworkShare(b)), cmp.Compare(a.framework.name, b.framework.name))
}

// allot finds room for a bid's next tasks: a whole gang, or else one task or a thousandth of the cell.
func (d *division) allot(b *bid) (allotments []allotment) {
	job, wanted := b.jobs[0], int64(b.wanted()-b.taken)
	if share := b.class.Demand.DominantShare(d.cell.Capacity()); !job.Spec.Gang && share > 0 {
		wanted = min(wanted, max(1, int64(0.001/share)), claimsPerTurn)
	}
	var found int64
	for found < wanted && len(b.machines) > 0 {
		m := b.machines[0]
		room := d.room(b, m)
		tasks := min(room, wanted-found)
		if tasks > 0 {
			allotments, found, b.onFirst = append(allotments, allotment{m, tasks}), found+tasks, b.onFirst+tasks
		}
		if tasks == room {
			b.machines, b.onFirst = b.machines[1:], 0
		}
	}
	if job.Spec.Gang && found < wanted {
		return nil
	}
	for _, a := range allotments {
		d.onMachine[a.machine] = d.onMachine[a.machine].Plus(b.class.Demand.Times(a.tasks))
	}
	total, key := b.class.Demand.Times(found), stakeOf(b.class)
	d.toOwner[key] = allotted{d.toOwner[key].tasks + int(found), d.toOwner[key].amount.Plus(total)}
	d.toFramework[b.framework], b.taken = d.toFramework[b.framework].Plus(total), b.taken+uint32(found)
	return allotments
}

// room returns how many more of a bid's tasks a machine, which may be nil, would take. What other bids have been allotted
// goes by sums, so their ports or GPUs may yet have the committer refuse some.
func (d *division) room(b *bid, m *state.Machine) int64 {
	job := b.jobs[0]
	if m == nil || state.Check(job, m, d.now).Cause != state.Fits || b.framework.declined[m.Name].After(d.now) {
		return 0
	}
	room, free := int64(d.cell.RoomOn(job, m, false, d.now))-b.onFirst, m.FreeFor(b.class).Minus(d.onMachine[m])
	for dimension, need := range b.class.Demand {
		if need > 0 {
			room = min(room, free[dimension]/need)
		}
	}
	return max(room, 0)
}
