package borgmaster

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"borgcell/cell"
	"borgcell/state"
)

// metrics has no label that grows with the cell.
type metrics struct {
	registry                       *prometheus.Registry
	commitSeconds, commitRecords   prometheus.Histogram
	claims                         *prometheus.CounterVec
	polls, pollFailures, evictions prometheus.Counter
}

func newMetrics(m *Master) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), cellCollector{m})
	with := promauto.With(registry)
	return &metrics{
		registry: registry,
		commitSeconds: with.NewHistogram(prometheus.HistogramOpts{
			Name: "borg_commit_duration_seconds", Help: "Time to make a batch of commands durable.", Buckets: prometheus.ExponentialBuckets(0.00025, 2, 16),
		}),
		commitRecords: with.NewHistogram(prometheus.HistogramOpts{
			Name: "borg_commit_records", Help: "Records changed by a batch of commands.", Buckets: prometheus.ExponentialBuckets(1, 4, 9),
		}),
		claims: with.NewCounterVec(prometheus.CounterOpts{
			Name: "borg_claims_total", Help: "Placements that schedulers asked for, by whether they still held.",
		}, []string{"scheduler", "outcome"}),
		evictions:    with.NewCounter(prometheus.CounterOpts{Name: "borg_evictions_total", Help: "Victims named by granted claims."}),
		polls:        with.NewCounter(prometheus.CounterOpts{Name: "borg_polls_total", Help: "Polls that borglets answered."}),
		pollFailures: with.NewCounter(prometheus.CounterOpts{Name: "borg_poll_failures_total", Help: "Poll streams that broke or could not be opened."}),
	}
}

var (
	machinesDesc  = prometheus.NewDesc("borg_machines", "Machines by state.", []string{"state"}, nil)
	tasksDesc     = prometheus.NewDesc("borg_tasks", "Unfinished tasks by state.", []string{"state"}, nil)
	capacityDesc  = prometheus.NewDesc("borg_capacity", "What the machines have, in cores, bytes or devices.", []string{"resource"}, nil)
	allocatedDesc = prometheus.NewDesc("borg_allocated", "What placed tasks asked for, in cores, bytes or devices.", []string{"resource"}, nil)
)

// cellCollector reads its gauges off the cell when it is scraped.
type cellCollector struct{ master *Master }

func (cellCollector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{machinesDesc, tasksDesc, capacityDesc, allocatedDesc} {
		descriptions <- description
	}
}

func (collector cellCollector) Collect(out chan<- prometheus.Metric) {
	t := collector.master.term.Load()
	if t == nil {
		return
	}
	var machines, unreachable, pending, starting, running, stopping int
	var capacity, allocated cell.Amount
	t.view.Read(func(c *state.Cell) {
		machines, unreachable, capacity = c.MachineCount(), c.UnreachableCount(), c.Capacity()
		for m := range c.Machines() {
			allocated = allocated.Plus(m.Used.Amount)
		}
		for job := range c.Jobs() {
			pending += int(job.Pending() + job.Deferred())
			starting, running, stopping = starting+job.Placed.Starting, running+job.Placed.Running, stopping+job.Placed.Stopping
		}
	})
	gauge := func(description *prometheus.Desc, value float64, label string) {
		out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, label)
	}
	gauge(machinesDesc, float64(machines-unreachable), "up")
	gauge(machinesDesc, float64(unreachable), "unreachable")
	for label, count := range map[string]int{"pending": pending, "starting": starting, "running": running, "stopping": stopping} {
		gauge(tasksDesc, float64(count), label)
	}
	for d := range cell.Dimensions {
		unit := 1.0
		if d == cell.CPU || d == cell.GPU {
			unit = 1000
		}
		gauge(capacityDesc, float64(capacity[d])/unit, d.String())
		gauge(allocatedDesc, float64(allocated[d])/unit, d.String())
	}
}
