package borgmaster

import (
	"github.com/prometheus/client_golang/prometheus"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/identity"
	"borgcell/state"
)

// maxTaskSeries bounds the only labels that grow with the cell. Past it, usage is given only in total.
const maxTaskSeries = 5000

var (
	leaderDesc    = prometheus.NewDesc("borg_leader", "Whether this master leads.", nil, nil)
	lowOnDiskDesc = prometheus.NewDesc("borg_low_on_disk", "Whether this master's disk is nearly full.", nil, nil)
	storeDesc     = prometheus.NewDesc("borg_store_bytes", "The size of this master's etcd file.", nil, nil)
	polledDesc    = prometheus.NewDesc("borg_polled_machines", "Machines in this master's share.", nil, nil)
	expiryDesc    = prometheus.NewDesc("borg_certificate_expiry_timestamp_seconds", "When this master's certificate ends, and the first of those of the machines that answer.", []string{"kind"}, nil)
	mastersDesc   = prometheus.NewDesc("borg_masters", "Masters by state.", []string{"state"}, nil)
	machinesDesc  = prometheus.NewDesc("borg_machines", "Machines by state.", []string{"state"}, nil)
	tasksDesc     = prometheus.NewDesc("borg_tasks", "Unfinished tasks by state.", []string{"state"}, nil)
	capacityDesc  = prometheus.NewDesc("borg_capacity", "What the machines have, in cores, bytes or devices.", []string{"resource"}, nil)
	allocatedDesc = prometheus.NewDesc("borg_allocated", "What placed tasks asked for, in cores, bytes or devices.", []string{"resource"}, nil)
	reclaimedDesc = prometheus.NewDesc("borg_reclaimed", "What prod asked for and other work may use, in cores or bytes.", []string{"resource"}, nil)
	usedDesc      = prometheus.NewDesc("borg_used", "What tasks use, in cores or bytes.", []string{"resource"}, nil)
	taskCPUDesc   = prometheus.NewDesc("borg_task_cpu_cores", "CPU that a task uses.", []string{"task", "machine"}, nil)
	taskRAMDesc   = prometheus.NewDesc("borg_task_memory_bytes", "A task's working set.", []string{"task", "machine"}, nil)
)

// cellCollector reads its gauges off the cell when it is scraped.
type cellCollector struct{ master *Master }

func (cellCollector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{
		leaderDesc, lowOnDiskDesc, storeDesc, polledDesc, expiryDesc, mastersDesc,
		machinesDesc, tasksDesc, capacityDesc, allocatedDesc, reclaimedDesc, usedDesc, taskCPUDesc, taskRAMDesc,
	} {
		descriptions <- description
	}
}

func (collector cellCollector) Collect(out chan<- prometheus.Metric) {
	r := collector.master.replica.Load()
	var gauges []prometheus.Metric
	gauge := func(description *prometheus.Desc, value float64, labels ...string) {
		gauges = append(gauges, prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...))
	}
	// Only the leader speaks for the whole cell, and each master for what its share uses. So sums over the masters are right.
	leads := r.term.Load() != nil
	cellGauge := func(description *prometheus.Desc, value float64, labels ...string) {
		if leads {
			gauge(description, value, labels...)
		}
	}
	size, _ := r.member.Space()
	gauge(leaderDesc, oneIf(leads))
	gauge(lowOnDiskDesc, oneIf(r.headroom.low.Load()))
	gauge(storeDesc, float64(size))
	gauge(polledDesc, float64(r.shard.Size()))
	gauge(expiryDesc, float64(r.keyring.Certificate().NotAfter.Unix()), string(identity.Master))
	r.view.Read(func(c *state.Cell) {
		if expiresMs := c.SoonestExpiry(); expiresMs != 0 {
			cellGauge(expiryDesc, float64(expiresMs/1000), string(identity.Machine))
		}
		masters := map[string]int{masterUp: 0, masterJoining: 0, masterUnreachable: 0}
		for _, master := range r.describeMasters(c) {
			masters[master.State]++
		}
		for label, count := range masters {
			cellGauge(mastersDesc, float64(count), label)
		}
		machines := map[string]int{"up": 0, "unreachable": 0, "draining": 0, "drained": 0}
		for m := range c.Machines() {
			machines[views.MachineState(m)]++
		}
		for label, count := range machines {
			cellGauge(machinesDesc, float64(count), label)
		}
		tasks := map[string]int{views.Pending: 0, views.Queued: 0, views.Starting: 0, views.Running: 0, views.Stopping: 0}
		for job := range c.Jobs() {
			tasks[views.Pending] += int(job.Pending() + job.Deferred())
			tasks[views.Queued] += job.Placed.Queued
			tasks[views.Starting] += job.Placed.Starting - job.Placed.Queued
			tasks[views.Running] += job.Placed.Running
			tasks[views.Stopping] += job.Placed.Stopping
		}
		for label, count := range tasks {
			cellGauge(tasksDesc, float64(count), label)
		}
		var allocated, reclaimed, used cell.Amount
		for m := range c.Machines() {
			usage := r.shard.Usage(m.Name)
			allocated, reclaimed, used = allocated.Plus(m.Used.Amount), reclaimed.Plus(m.Reclaimed()), used.Plus(views.MachineUsage(m, usage))
			for sample := range views.Samples(m, usage) {
				if tasks[views.Running] > maxTaskSeries {
					break
				} else if views.IsAlloc(c, sample) {
					continue
				}
				name := cell.TaskName(c.Job(sample.JobId).Name, sample.Index)
				gauge(taskCPUDesc, inUnits(sample.Used, cell.CPU), name, m.Name)
				gauge(taskRAMDesc, inUnits(sample.Used, cell.RAM), name, m.Name)
			}
		}
		for d := range cell.Dimensions {
			cellGauge(capacityDesc, inUnits(c.Capacity(), d), d.String())
			cellGauge(allocatedDesc, inUnits(allocated, d), d.String())
			if d == cell.CPU || d == cell.RAM {
				cellGauge(reclaimedDesc, inUnits(reclaimed, d), d.String())
				gauge(usedDesc, inUnits(used, d), d.String())
			}
		}
	})
	for _, metric := range gauges {
		out <- metric
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func inUnits(amount cell.Amount, d cell.Dimension) float64 {
	if d == cell.CPU || d == cell.GPU {
		return float64(amount[d]) / 1000
	}
	return float64(amount[d])
}
