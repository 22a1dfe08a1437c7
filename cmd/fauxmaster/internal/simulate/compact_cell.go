package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"borgcell/borgmaster/simulation"
	"borgcell/cell"
	"borgcell/state"
)

// CellResult counts the machines that a real cell needs. All but Least and Most are of the median run.
type CellResult struct {
	Machines int `json:"machines"`
	Bound    int `json:"bound"`
	Least    int `json:"min"`
	Most     int `json:"max"`
	Original int `json:"original"`
	Tasks    int `json:"tasks"`
	Seeds    int `json:"seeds"`
	// Pools has "" for the machines that are in none.
	Pools map[string]*PoolResult `json:"pools"`
	// Spare names the machines that the run did without.
	Spare []string `json:"spare"`
	// Unplaced counts the tasks that it could not place even on all the machines that suit them.
	Unplaced int `json:"unplaced"`
	// PendingBefore counts the tasks that were pending in the backup, and are left out.
	PendingBefore int `json:"pending_before"`
}

// PoolResult counts the machines of one pool.
type PoolResult struct {
	Machines int `json:"machines"`
	Original int `json:"original"`
}

func (r CellResult) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s fit on %d of the %s (%d to %d over %s). By their sums alone they need %d.\n",
		cell.Count(r.Tasks-r.Unplaced, "task"), r.Machines, cell.Count(r.Original, "machine"), r.Least, r.Most, cell.Count(r.Seeds, "seed"), r.Bound)
	for _, name := range slices.Sorted(maps.Keys(r.Pools)) {
		if pool := r.Pools[name]; len(r.Pools) > 1 {
			fmt.Fprintf(&text, "  %s: %d of %d\n", cmp.Or(name, "(no pool)"), pool.Machines, pool.Original)
		}
	}
	if r.Unplaced > 0 {
		fmt.Fprintf(&text, "That leaves out %s that found no room even on all the machines that suit them. The cell may have run those in reclaimed room.\n", cell.Count(r.Unplaced, "task"))
	}
	if r.PendingBefore > 0 {
		fmt.Fprintf(&text, "Not counted: %s pending in the backup.\n", cell.Count(r.PendingBefore, "task"))
	}
	return text.String()
}

// CompactCell is Compact for a real cell, where any machine may be the only one that suits some job. So it packs
// the jobs with the least choice first, and adds for each cohort the fewest machines that suit it.
func CompactCell(c *state.Cell, now time.Time, policy Policy, seeds int) (CellResult, error) {
	inv := takeApart(c, now)
	if len(inv.cohorts) == 0 {
		return CellResult{}, errors.New("no task was placed, so there is nothing to pack")
	}
	runs, err := forSeeds(seeds, func(seed uint64) (CellResult, error) { return inv.compact(policy, seed) })
	if err != nil {
		return CellResult{}, err
	}
	slices.SortStableFunc(runs, func(a, b CellResult) int { return cmp.Compare(a.Machines, b.Machines) })
	result := runs[seeds/2]
	result.Least, result.Most, result.Seeds = runs[0].Machines, runs[seeds-1].Machines, seeds
	return result, nil
}

// packing is one run.
type packing struct {
	*inventory
	policy Policy
	seed   uint64
	// packed has the machines that are kept so far, and the cohorts that are placed on them.
	packed *state.Cell
}

func (inv *inventory) compact(policy Policy, seed uint64) (CellResult, error) {
	p := &packing{inventory: inv, policy: policy, seed: seed, packed: inv.emptyCell()}
	for _, record := range inv.everywhere {
		p.packed.Apply(record)
	}
	for i, m := range inv.machines {
		if inv.tied[i] {
			p.packed.Apply(machineRecord(m))
		}
	}
	rank := rand.New(rand.NewPCG(seed, 1)).Perm(len(inv.machines))
	for _, co := range inv.cohorts {
		order := slices.SortedFunc(slices.Values(co.suited), func(a, b int) int { return cmp.Compare(rank[a], rank[b]) })
		p.keepDomains(co, order)
		if err := p.add(co, order); err != nil {
			return CellResult{}, err
		}
	}
	return p.result(), nil
}

func (p *packing) kept(index int) bool { return p.packed.Machine(p.machines[index].Name) != nil }

// keepDomains leaves the cohort as many zones or racks as it is spread over. Spread is soft, so no task would stay pending for want of them.
func (p *packing) keepDomains(co *cohort, order []int) {
	for _, attr := range slices.Sorted(maps.Keys(co.domains)) {
		values := map[string]bool{}
		for _, i := range order {
			if p.kept(i) {
				values[p.machines[i].Info.Attrs[attr]] = true
			}
		}
		for _, i := range order {
			if value := p.machines[i].Info.Attrs[attr]; len(values) < co.domains[attr] && !values[value] {
				values[value] = true
				p.packed.Apply(machineRecord(p.machines[i]))
			}
		}
	}
}

// add packs a cohort with the fewest more machines that leave no more tasks pending than all would.
func (p *packing) add(co *cohort, order []int) error {
	var candidates []*cell.Machine
	var infos []*cell.MachineInfo
	lacking := co.demand
	for _, i := range order {
		if m := p.packed.Machine(p.machines[i].Name); m != nil {
			lacking = lacking.Minus(m.Capacity.Minus(m.Used.Amount))
		} else {
			candidates, infos = append(candidates, p.machines[i]), append(infos, p.machines[i].Info)
		}
	}
	guess := 0
	if slices.Max(lacking[:]) > 0 {
		guess = covering(infos, lacking)
	}
	var best *state.Cell
	allowed := pendingIn(p.packed)
	search := func() error {
		// The search counts from one, and no more machines may be enough.
		_, err := fewest(guess+1, len(candidates)+1, func(count int) (bool, error) {
			c, err := p.try(co, candidates[:count-1])
			holds := err == nil && pendingIn(c) <= allowed
			if holds { // The last count that holds is the fewest.
				best = c
			}
			return holds, err
		})
		return err
	}
	err := search()
	if errors.Is(err, errTooFew) {
		if best, err = p.try(co, candidates); err == nil {
			allowed = pendingIn(best)
			if err = search(); errors.Is(err, errTooFew) {
				err = nil
			}
		}
	}
	p.packed = best
	return err
}

func (p *packing) try(co *cohort, more []*cell.Machine) (*state.Cell, error) {
	c := p.packed.Clone()
	for _, m := range more {
		c.Apply(machineRecord(m))
	}
	// The every_machine jobs come first, since their tasks have no other place.
	for _, records := range [][]*state.Record{nil, co.records} {
		for _, record := range records {
			c.Apply(record)
		}
		w := simulation.New(c, p.now, p.policy, p.seed)
		w.Must(func(tx *state.Tx) {
			for m := range tx.Machines() {
				tx.Reclaim(m, &cell.Resources{})
			}
			for _, job := range tx.Everywhere() {
				tx.FollowMachines(job)
			}
		})
		err := w.Schedule(context.Background())
		if err == nil && len(c.Astray()) > 0 { // A later task has broken the rule of an earlier, which control then moves.
			err = w.Settle(context.Background())
		}
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

// pendingIn also counts the machines on which a job stays against its rule on neighbours.
func pendingIn(c *state.Cell) (tasks int) {
	for job := range c.Jobs() {
		tasks += int(job.Pending())
	}
	for _, job := range c.Astray() {
		tasks += len(job.Strayed())
	}
	return tasks
}

func (p *packing) result() CellResult {
	result := CellResult{
		Machines: p.packed.MachineCount(), Original: len(p.machines), Tasks: p.tasks, PendingBefore: p.pending,
		Unplaced: pendingIn(p.packed), Pools: map[string]*PoolResult{}, Spare: []string{},
	}
	var kept, spare []*cell.MachineInfo
	for i, m := range p.machines {
		pool := cmp.Or(result.Pools[m.Info.Pool], &PoolResult{})
		if result.Pools[m.Info.Pool] = pool; p.kept(i) {
			pool.Machines, kept = pool.Machines+1, append(kept, m.Info)
		} else {
			result.Spare, spare = append(result.Spare, m.Name), append(spare, m.Info)
		}
		pool.Original++
	}
	slices.Sort(result.Spare)
	var demand cell.Amount
	for _, co := range p.cohorts {
		demand = demand.Plus(co.demand)
	}
	result.Bound = covering(append(kept, spare...), demand)
	return result
}
