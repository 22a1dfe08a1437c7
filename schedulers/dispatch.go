package schedulers

import (
	"cmp"
	"container/heap"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bits-and-blooms/bitset"

	"borgcell/cell"
	"borgcell/schedulers/minheap"
	"borgcell/state"
)

const (
	// queueHorizon is how much work a queue is filled with: enough to outlast a slow trip to the master and back.
	queueHorizon = 500 * time.Millisecond
	// A round compares two queues for each pending task, within these bounds. In a smaller cell it compares all.
	fewestQueues, mostQueues = 64, 1024
)

// dispatcher assigns the tasks of opportunistic jobs to the machines' queues.
type dispatcher struct {
	// queues holds the jobs with pending tasks, and none of them sleeps.
	queues queues
	lanes  map[*state.Class]*lane
	laneOf map[uint64]*lane
	// changed holds the slots of the machines that have since the last round.
	changed bitset.BitSet
	// backlogged names the machines that may have queued tasks, which are looked over from time to time.
	backlogged map[string]struct{}
	due        time.Time
}

// lane is kept for a class while it has active jobs.
type lane struct {
	class *state.Class
	jobs  int
	// open leaves out the slots of machines that have turned a task away, and have not changed since.
	open bitset.BitSet
}

func newDispatcher() dispatcher {
	return dispatcher{queues: newQueues(), lanes: map[*state.Class]*lane{}, laneOf: map[uint64]*lane{}, backlogged: map[string]struct{}{}}
}

// consider follows a change to an opportunistic job.
func (d *dispatcher) consider(c *state.Cell, job *state.Job) {
	if known := d.laneOf[job.Id]; known == nil || known.class != job.Class {
		if d.forget(job.Id); job.Class == nil {
			return
		}
		l := d.lanes[job.Class]
		if l == nil {
			l = &lane{class: job.Class}
			l.open.FlipRange(0, uint(len(c.Slots())))
		}
		l.jobs++
		d.lanes[job.Class], d.laneOf[job.Id] = l, l
	}
	if job.Placeable() {
		d.queues.add(job)
	} else {
		d.queues.remove(job.Id)
	}
}

func (d *dispatcher) forget(jobID uint64) {
	if l := d.laneOf[jobID]; l != nil {
		d.queues.remove(jobID)
		delete(d.laneOf, jobID)
		if l.jobs--; l.jobs == 0 {
			delete(d.lanes, l.class)
		}
	}
}

// observe follows a record that has just been applied.
func (d *dispatcher) observe(c *state.Cell, record *state.Record) {
	if d.notePlacement(record.GetPlacement()); len(d.lanes) == 0 {
		return
	}
	switch kind := record.Kind.(type) {
	case *state.Record_Job:
		if record.Deleted {
			d.forget(kind.Job.Id)
		}
	case *state.Record_Placement:
		d.reopen(c.Machine(kind.Placement.Machine))
	case *state.Record_Machine:
		d.reopen(c.Machine(kind.Machine.Name))
	case *state.Record_Reclaimed:
		d.reopen(c.Machine(kind.Reclaimed.Machine))
	case *state.Record_Unknown:
		d.reopen(c.Machine(kind.Unknown.Placement.Machine))
	case *state.Record_Pool, *state.Record_Owner:
		d.changed.ClearAll().FlipRange(0, uint(len(c.Slots())))
	}
}

func (d *dispatcher) notePlacement(p *cell.Placement) {
	if p.Queued() {
		d.backlogged[p.Machine] = struct{}{}
	}
}

func (d *dispatcher) reopen(m *state.Machine) {
	if m != nil && len(d.lanes) > 0 {
		d.changed.Set(uint(m.Slot))
	}
}

// dispatch is the dispatcher's part of one round.
type dispatch struct {
	*round
	forecasts map[*state.Machine]*forecast
	choices   map[*state.Class]*minheap.Of[choice]
}

// choice is a queue that a class could join.
type choice struct {
	machine *state.Machine
	wait    time.Duration
	// load settles ties, so that tasks spread over the machines that could start them at once.
	load float64
}

func (c choice) Before(other choice) bool {
	return cmp.Or(cmp.Compare(c.wait, other.wait), cmp.Compare(c.load, other.load), cmp.Compare(c.machine.Slot, other.machine.Slot)) < 0
}

// dispatchShortTasks comes after all other work has had its turn, and sees the room that this leaves.
func (r *round) dispatchShortTasks() {
	d := &r.dispatcher
	if len(d.lanes) == 0 {
		d.due = time.Time{}
		return
	}
	if d.changed.Any() {
		for _, l := range d.lanes {
			l.open.InPlaceUnion(&d.changed)
		}
		d.changed.ClearAll()
	}
	run := &dispatch{round: r, forecasts: map[*state.Machine]*forecast{}, choices: map[*state.Class]*minheap.Of[choice]{}}
	run.fillQueues()
	run.rebalanceIfDue()
}

// fillQueues serves owners in the same fair order as for other work, by shares that count only opportunistic tasks.
func (r *dispatch) fillQueues() {
	hopeful := maps.Clone(r.dispatcher.queues.awake)
	maps.DeleteFunc(hopeful, func(q *queue, _ struct{}) bool { return r.dispatcher.lanes[q.key.class].open.None() })
	order, limit := newFairOrder(r.cell, r.now, hopeful), len(r.proposal.Claims)+r.policy.Claims
	for turn := order.first(); turn != nil && len(r.proposal.Claims) < limit; turn = order.first() {
		if r.enqueueNext(turn) {
			order.chargeFirst()
		} else {
			order.dropFirst()
		}
	}
}

func (r *dispatch) enqueueNext(turn *turn) bool {
	index, pending := turn.job.NextPending(turn.nextIndex)
	if !pending || !turn.job.Placeable() {
		return false
	}
	best, found := r.shortest(turn.job, turn.job.Task(index).GetPast().GetAvoid())
	if !found || !r.claim(turn, state.Claim{Index: index, Machine: best.machine.Name}) {
		return false
	}
	r.join(turn.job, best.machine)
	return true
}

func (r *dispatch) join(job *state.Job, m *state.Machine) {
	f, class := r.forecastOf(m), job.Class
	f.enqueue(class.Demand, expectedRun(job))
	f.owned[class.Owner] = f.owned[class.Owner].Plus(class.Demand)
}

func (r *dispatch) forecastOf(m *state.Machine) *forecast {
	if r.forecasts[m] == nil {
		r.forecasts[m] = newForecast(r.cell, m, r.now)
	}
	return r.forecasts[m]
}

// shortest returns the queue with the least expected wait. One to avoid is chosen only if there is no other.
func (r *dispatch) shortest(job *state.Job, avoid []string) (choice, bool) {
	if r.choices[job.Class] == nil {
		r.choices[job.Class] = &minheap.Of[choice]{}
	}
	choices := r.choices[job.Class]
	for {
		if len(*choices) == 0 {
			if *choices = r.sample(job); len(*choices) == 0 {
				return choice{}, false
			}
			heap.Init(choices)
		}
		// Within a round queues only grow, so a first choice that is up to date is the best.
		switch fresh, takes := r.weigh(job.Class, (*choices)[0].machine); {
		case !takes:
			heap.Pop(choices)
		case fresh != (*choices)[0]:
			(*choices)[0] = fresh
			heap.Fix(choices, 0)
		case slices.Contains(avoid, fresh.machine.Name):
			return r.bestBut(job.Class, avoid, fresh), true
		default:
			return fresh, true
		}
	}
}

func (r *dispatch) bestBut(class *state.Class, avoid []string, fallback choice) choice {
	best := fallback
	for _, other := range *r.choices[class] {
		if fresh, takes := r.weigh(class, other.machine); takes && !slices.Contains(avoid, other.machine.Name) && (best == fallback || fresh.Before(best)) {
			best = fresh
		}
	}
	return best
}

// sample returns nothing only if no machine takes a task of the job.
func (r *dispatch) sample(job *state.Job) (found []choice) {
	wanted, slots := min(max(2*int(job.Pending()), fewestQueues), mostQueues), r.cell.Slots()
	open := &r.dispatcher.lanes[job.Class].open
	for slot := range fromAnywhere(open, r.random) {
		if slots[slot] == nil {
			open.Clear(slot)
		} else if c, takes := r.weigh(job.Class, slots[slot]); takes {
			if found = append(found, c); len(found) == wanted {
				break
			}
		}
	}
	return found
}

// fromAnywhere yields each member of a set once, beginning at a random place.
func fromAnywhere(set *bitset.BitSet, random *rand.Rand) func(func(uint) bool) {
	return func(yield func(uint) bool) {
		first := random.UintN(max(set.Len(), 1))
		for _, span := range [][2]uint{{first, set.Len()}, {0, first}} {
			for i, ok := set.NextSet(span[0]); ok && i < span[1]; i, ok = set.NextSet(i + 1) {
				if !yield(i) {
					return
				}
			}
		}
	}
}

// weigh closes a machine to the class if it takes no more of its tasks.
func (r *dispatch) weigh(class *state.Class, m *state.Machine) (choice, bool) {
	if state.CheckClass(class, m, r.now).Cause == state.Fits {
		if f := r.forecastOf(m); f.wants(class, m) {
			wait, _, free := f.next(class.Demand)
			return choice{m, wait, m.Capacity.Minus(free).DominantShare(m.Capacity)}, true
		}
	}
	r.dispatcher.lanes[class].open.Clear(uint(m.Slot))
	return choice{}, false
}

// wants reports whether a queue is short enough for another task. However long it is, each owner may
// have one task waiting for each that could run, so that nobody's long tasks keep another owner out.
func (f *forecast) wants(class *state.Class, m *state.Machine) bool {
	wait, _, _ := f.next(class.Demand)
	if wait < queueHorizon {
		return true
	}
	room, rounds := m.QueueRoom(class), int64(2)
	if !class.Demand.FitsIn(m.Spare()) { // None of them can be running.
		rounds = 1
	}
	for d := range cell.Dimensions {
		if need := class.Demand[d]; need > 0 && f.owned[class.Owner][d]+need > rounds*(room[d]/need*need) {
			return false
		}
	}
	return wait != endless
}
