package monitor

import (
	"cmp"
	"slices"
	"time"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/quota"
	"borgcell/state"
)

// maxQuotas bounds the only labels that grow with the cell. The fullest are kept.
const maxQuotas = 100

// CellGauges is what ReadCell gives.
var CellGauges Family

var (
	machinesDesc    = CellGauges.Gauge("borg_machines", "Machines by state.", "state")
	quarantinedDesc = CellGauges.Gauge("borg_quarantined_machines", "Machines that take no tasks for a while, since several could not start there.")
	tasksDesc       = CellGauges.Gauge("borg_tasks", "Unfinished tasks by state.", "state")
	crashingDesc    = CellGauges.Gauge("borg_crashing_tasks", "Tasks whose last launch ended quickly.", "band")
	unhealthyDesc   = CellGauges.Gauge("borg_unhealthy_tasks", "Running tasks that do not pass their health check, or not yet.", "band")
	rolloutsDesc    = CellGauges.Gauge("borg_rollouts", "Services whose latest rollout is not done, by its state.", "state")
	capacityDesc    = CellGauges.Gauge("borg_capacity", "What the machines that are up have, in cores, bytes or devices.", "resource")
	allocatedDesc   = CellGauges.Gauge("borg_allocated", "What placed tasks asked for, in cores, bytes or devices.", "resource")
	bandDesc        = CellGauges.Gauge("borg_band_allocated", "What each band's placed tasks asked for, but for those that are stopping.", "band", "resource")
	reclaimedDesc   = CellGauges.Gauge("borg_reclaimed", "What prod asked for and other work may use, in cores or bytes.", "resource")
	grantedDesc     = CellGauges.Gauge("borg_quota_granted", "The limit of a quota, in cores, bytes or devices.", "owner", "band", "resource")
	chargedDesc     = CellGauges.Gauge("borg_quota_used", "What counts against that limit.", "owner", "band", "resource")
	lapsesDesc      = CellGauges.Gauge("borg_quota_expiry_timestamp_seconds", "When a quota ends.", "owner", "band")
)

// ReadCell looks at each job and machine, and at no task.
func ReadCell(s *Samples, c *state.Cell, now time.Time) {
	readMachines(s, c)
	readJobs(s, c)
	readQuotas(s, c, now)
}

func readMachines(s *Samples, c *state.Cell) {
	states := map[string]int{"up": 0, "unreachable": 0, "draining": 0, "drained": 0}
	var capacity, allocated, reclaimed cell.Amount
	var quarantined float64
	for m := range c.Machines() {
		machineState := views.MachineState(m)
		if states[machineState]++; machineState == "up" {
			capacity = capacity.Plus(m.Capacity)
		}
		allocated, reclaimed = allocated.Plus(m.Used.Amount), reclaimed.Plus(m.Reclaimed())
		if m.QuarantinedUntilMs != 0 {
			quarantined++
		}
	}
	s.AddCounts(machinesDesc, states)
	s.Add(quarantinedDesc, quarantined)
	s.addAmount(capacityDesc, capacity, allResources)
	s.addAmount(allocatedDesc, allocated, allResources)
	s.addAmount(reclaimedDesc, reclaimed, measured)
}

func readJobs(s *Samples, c *state.Cell) {
	var tasks views.TaskTotals
	var crashing, unhealthy [cell.Bands]int
	rollouts := map[cell.Rollout_State]int{}
	for job := range c.Jobs() {
		if job.EndedMs != 0 {
			continue
		}
		placed, band := job.Placed, cell.BandOf(job.Spec.GetPriority())
		tasks.Add(c, job)
		crashing[band] += placed.Exiting
		unhealthy[band] += placed.Running - placed.Serving
		if job.Rollout != nil && job.Active() {
			rollouts[job.Rollout.State]++
		}
	}
	for taskState, count := range tasks.ByState() {
		s.Add(tasksDesc, float64(count), taskState)
	}
	s.AddCounts(rolloutsDesc, map[string]int{
		"rolling": rollouts[cell.Rollout_ROLLING], "canary": rollouts[cell.Rollout_CANARY], "paused": rollouts[cell.Rollout_PAUSED], "failed": rollouts[cell.Rollout_FAILED],
	})
	for band := range cell.Bands {
		s.Add(crashingDesc, float64(crashing[band]), band.String())
		s.Add(unhealthyDesc, float64(unhealthy[band]), band.String())
	}
}

func readQuotas(s *Samples, c *state.Cell, now time.Time) {
	type account struct {
		state.AccountKey
		fullness float64
	}
	var granted []account
	var placed [cell.Bands]cell.Amount
	for _, key := range c.Accounts() {
		placed[key.Band] = placed[key.Band].Plus(c.Account(key).Placed)
		if grant := c.Quota(key); quota.InForce(grant, now.UnixMilli()) && !c.Unlimited(key) {
			var limits cell.Amount
			for d := range cell.Dimensions {
				limits[d], _ = grant.Limits.Of(d)
			}
			granted = append(granted, account{key, c.Account(key).Charged.DominantShare(limits)})
		}
	}
	for band := range cell.Bands {
		s.addAmount(bandDesc, placed[band], allResources, band.String())
	}
	slices.SortStableFunc(granted, func(a, b account) int { return cmp.Compare(b.fullness, a.fullness) })
	for _, a := range granted[:min(len(granted), maxQuotas)] {
		grant := c.Quota(a.AccountKey)
		for d := range cell.Dimensions {
			if limit, limited := grant.Limits.Of(d); limited {
				s.Add(grantedDesc, inUnits(limit, d), a.Owner, a.Band.String(), d.String())
				s.Add(chargedDesc, inUnits(c.Account(a.AccountKey).Charged[d], d), a.Owner, a.Band.String(), d.String())
			}
		}
		if grant.ExpiresMs != 0 {
			s.Add(lapsesDesc, float64(grant.ExpiresMs/1000), a.Owner, a.Band.String())
		}
	}
}
