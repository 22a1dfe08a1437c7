package simulate

import (
	"cmp"
	"container/heap"
	"math/rand/v2"
	"slices"
	"time"

	"borgcell/borgmaster/simulation"
	"borgcell/cell"
	"borgcell/schedulers/minheap"
	"borgcell/state"
)

// backlog is the part that the baselines share: the jobs with pending tasks, by priority and then as they came.
type backlog struct {
	cell *state.Cell
	jobs []*state.Job
	// stale is set when something may have come to fit.
	stale bool
}

func (b *backlog) Observe(changes *state.Changes) {
	for _, record := range changes.Records {
		b.note(b.cell.Job(record.GetJob().GetId()))
		b.stale = b.stale || record.Deleted
	}
}

func newBacklog(c *state.Cell) backlog {
	b := backlog{cell: c}
	for job := range c.Jobs() {
		b.note(job)
	}
	return b
}

// note takes a job that may be nil.
func (b *backlog) note(job *state.Job) {
	if job == nil || !job.Placeable() {
		return
	}
	at, found := slices.BinarySearchFunc(b.jobs, job, func(a, b *state.Job) int {
		return cmp.Or(cmp.Compare(b.Spec.GetPriority(), a.Spec.GetPriority()), cmp.Compare(a.Id, b.Id))
	})
	if b.stale = true; !found {
		b.jobs = slices.Insert(b.jobs, at, job)
	}
}

func (*backlog) NextReview() time.Time { return time.Time{} }

// waiting returns nothing unless it is worth looking again.
func (b *backlog) waiting() []*state.Job {
	if !b.stale {
		return nil
	}
	b.jobs, b.stale = slices.DeleteFunc(b.jobs, func(job *state.Job) bool { return !job.Placeable() }), false
	return b.jobs
}

// greedy places whatever fits, each task on the best of all machines. It holds no room and evicts nothing.
type greedy struct {
	backlog
	cost   costFunc
	random *rand.Rand
	// largest is the most that any machine has of each resource.
	largest cell.Amount
	// These are for the job that is being placed.
	offers   minheap.Of[offer]
	lastCost float64
}

// costFunc is lower for a better machine. left is what the task would leave of it.
type costFunc func(g *greedy, m *state.Machine, left cell.Amount) float64

func greedyPolicy(cost costFunc) Policy {
	return func(live *state.Cell, seed uint64) []simulation.Planner {
		return []simulation.Planner{&greedy{backlog: newBacklog(live), cost: cost, random: rand.New(rand.NewPCG(seed, 0))}}
	}
}

func bestFit(g *greedy, _ *state.Machine, left cell.Amount) float64 {
	return sumOfShares(left, g.largest)
}

func leastAllocated(_ *greedy, m *state.Machine, left cell.Amount) float64 {
	return -sumOfShares(left, m.Capacity)
}

// atRandom is a race of exponential clocks. Since they have no memory, only the winner's need be drawn again for the next task.
func atRandom(g *greedy, _ *state.Machine, _ cell.Amount) float64 {
	return g.lastCost + g.random.ExpFloat64()
}

func sumOfShares(part, whole cell.Amount) (sum float64) {
	for d := range part {
		sum += float64(part[d]) / float64(max(whole[d], 1))
	}
	return sum
}

type offer struct {
	machine *state.Machine
	cost    float64
}

func (o offer) Before(other offer) bool { return o.cost < other.cost }

func (g *greedy) Plan(now time.Time) (proposal state.Proposal) {
	if g.largest == (cell.Amount{}) {
		for m := range g.cell.Machines() {
			g.largest = g.largest.Max(m.Capacity)
		}
	}
	tx := g.cell.Begin(now)
	defer tx.Rollback()
	for _, job := range g.waiting() {
		tx.Try(func() bool {
			claims := g.place(tx, job)
			if job.Spec.Gang && job.Pending() > 0 {
				return false
			}
			proposal.Claims = append(proposal.Claims, claims...)
			return true
		})
	}
	return proposal
}

func (g *greedy) place(tx *state.Tx, job *state.Job) (claims []state.Claim) {
	offerOf := func(m *state.Machine) offer {
		return offer{m, g.cost(g, m, m.FreeFor(job.Class).Minus(job.Class.Demand))}
	}
	g.offers, g.lastCost = g.offers[:0], 0
	for _, m := range g.cell.Slots() {
		if m.HasRoomFor(job.Class) {
			g.offers = append(g.offers, offerOf(m))
		}
	}
	heap.Init(&g.offers)
	for index, pending := job.NextPending(0); pending && len(g.offers) > 0; index, pending = job.NextPending(index) {
		best := g.offers[0]
		if home := g.cell.AnchorOf(job, index).Machine; home != nil { // Its data leaves no choice.
			if claim := (state.Claim{JobID: job.Id, Version: job.Version, Index: index, Machine: home.Name}); tx.Place(claim) {
				claims = append(claims, claim)
			}
			index++
		} else if claim := (state.Claim{JobID: job.Id, Version: job.Version, Index: index, Machine: best.machine.Name}); tx.Place(claim) {
			claims, g.lastCost = append(claims, claim), best.cost
			g.offers[0] = offerOf(best.machine)
			heap.Fix(&g.offers, 0)
		} else {
			heap.Pop(&g.offers)
		}
	}
	return claims
}
