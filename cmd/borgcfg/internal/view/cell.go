package view

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
)

// CellReport is the answer of `status` alone.
type CellReport struct {
	About    *api.DescribeReply
	Machines []*api.MachineStatus
	Jobs     []*api.JobStatus
}

// A tally counts things by their state.
type tally map[string]uint32

func (t tally) String() string {
	var parts []string
	for _, state := range slices.Sorted(maps.Keys(t)) {
		if t[state] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", t[state], state))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func (t tally) ofMachines() string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprintf("%s (%s)", key, cell.Count(t[key], "machine")))
	}
	return strings.Join(parts, ", ")
}

type totals struct {
	machines, jobs, tasks tally
	// These count machines.
	pools, isolation tally
	// These leave out the machines that are not up.
	capacity, allocated, used, reclaimed cell.Amount
}

func (r *CellReport) totals() totals {
	t := totals{machines: tally{}, jobs: tally{}, tasks: tally{}, pools: tally{}, isolation: tally{}}
	for _, machine := range r.Machines {
		if machine.Pool != "" {
			t.pools[machine.Pool]++
		}
		t.isolation[machine.Isolation]++
		if t.machines[machine.State]++; machine.State == "up" {
			t.capacity, t.allocated = t.capacity.Plus(machine.Capacity.Amount()), t.allocated.Plus(machine.Allocated.Amount())
			t.used, t.reclaimed = t.used.Plus(machine.Used.Amount()), t.reclaimed.Plus(machine.Reclaimed.Amount())
		}
	}
	for _, job := range r.Jobs {
		t.jobs[job.State]++
		t.tasks["pending"] += job.GetTasks().GetPending()
		if queued := job.GetTasks().GetQueued(); queued > 0 {
			t.tasks["queued"] += queued
		}
		t.tasks["starting"] += job.GetTasks().GetStarting()
		t.tasks["running"] += job.GetTasks().GetRunning()
		t.tasks["stopping"] += job.GetTasks().GetStopping()
	}
	return t
}

// MarshalJSON returns the cell's totals. `get` has the lists.
func (r *CellReport) MarshalJSON() ([]byte, error) {
	t := r.totals()
	return json.Marshal(struct {
		Cell      string         `json:"cell"`
		User      string         `json:"user"`
		Role      string         `json:"role"`
		Masters   json.Marshaler `json:"masters"`
		Machines  tally          `json:"machines"`
		Pools     tally          `json:"pools"`
		Isolation tally          `json:"isolation"`
		Jobs      tally          `json:"jobs"`
		Tasks     tally          `json:"tasks"`
		Capacity  json.Marshaler `json:"capacity"`
		Allocated json.Marshaler `json:"allocated"`
		Used      json.Marshaler `json:"used"`
		Reclaimed json.Marshaler `json:"reclaimed"`
	}{
		r.About.Cell, r.About.User, r.About.Role, Array(r.About.Masters), t.machines, t.pools, t.isolation, t.jobs, t.tasks,
		object{t.capacity.Resources()}, object{t.allocated.Resources()}, object{t.used.Resources()}, object{t.reclaimed.Resources()},
	})
}

// Write writes the totals, the jobs that matter most, and any machines in trouble.
func (r *CellReport) Write(w io.Writer) error {
	var p page
	t := r.totals()
	var masters []string
	for _, master := range r.About.Masters {
		if troubles := slices.DeleteFunc(append([]string{master.State}, master.Notes...), func(word string) bool { return word == "up" }); len(troubles) > 0 {
			masters = append(masters, master.Address+" ("+strings.Join(troubles, "; ")+")")
		} else {
			masters = append(masters, master.Address)
		}
	}
	user := r.About.User
	if r.About.Role != user {
		user += " (" + r.About.Role + ")"
	}
	p.fact("Cell", "%s at %s, as %s", r.About.Cell, strings.Join(masters, ", "), user)
	if len(r.Machines) == 0 {
		p.fact("Machines", "none: add one with borgcfg token create machine")
	} else {
		p.fact("Machines", "%s", t.machines)
		p.fact("Isolation", "%s", t.isolation.ofMachines())
	}
	if len(t.pools) > 0 {
		p.fact("Pools", "%s", t.pools.ofMachines())
	}
	for d, title := range dimensionTitles() {
		if d := cell.Dimension(d); t.capacity[d] > 0 {
			var usage string
			if t.used[d]+t.reclaimed[d] > 0 {
				usage = fmt.Sprintf(", %s used, %s reclaimed", quantity(d, t.used[d]), quantity(d, t.reclaimed[d]))
			}
			p.fact(title, "%s of %s allocated (%.0f%%)%s", quantity(d, t.allocated[d]), d.Format(t.capacity[d]), 100*float64(t.allocated[d])/float64(t.capacity[d]), usage)
		}
	}
	p.fact("Jobs", "%s", t.jobs)
	p.fact("Tasks", "%s", t.tasks)

	jobs := slices.SortedStableFunc(slices.Values(r.Jobs), func(a, b *api.JobStatus) int {
		return cmp.Or(cmp.Compare(urgency(a), urgency(b)), b.Submitted.AsTime().Compare(a.Submitted.AsTime()))
	})
	p.table(Jobs(jobs[:min(len(jobs), MostRows)]), len(jobs), "borgcfg get jobs")
	troubled := slices.DeleteFunc(slices.Clone(r.Machines), func(m *api.MachineStatus) bool { return m.State == "up" })
	p.table(Machines(troubled[:min(len(troubled), MostRows/2)]), len(troubled), "borgcfg get machines")
	return p.send(w)
}

// urgency puts live jobs in trouble first, then other live jobs, then those that have ended.
func urgency(job *api.JobStatus) int {
	switch {
	case job.Ended != nil:
		return 2
	case job.Failure == nil && job.GetTasks().GetPending()+job.GetTasks().GetUnreachable() == 0:
		return 1
	}
	return 0
}
