package borgmaster

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"borgcell/state"
)

// metrics counts what the master does.
type metrics struct {
	registry                              *prometheus.Registry
	commitSeconds, commitRecords          prometheus.Histogram
	queries                               prometheus.Counter
	trimmed                               prometheus.Gauge
	claims                                *prometheus.CounterVec
	polls, pollFailures, evictions, terms prometheus.Counter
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
		trimmed:      with.NewGauge(prometheus.GaugeOpts{Name: "borg_log_trimmed_sequence", Help: "The last commit that this master, leading, has dropped from the log."}),
		terms:        with.NewCounter(prometheus.CounterOpts{Name: "borg_terms_total", Help: "Times that this master has taken over the cell."}),
		queries:      with.NewCounter(prometheus.CounterOpts{Name: "borg_dns_queries_total", Help: "DNS queries for names of the cell."}),
		polls:        with.NewCounter(prometheus.CounterOpts{Name: "borg_polls_total", Help: "Polls that borglets answered."}),
		pollFailures: with.NewCounter(prometheus.CounterOpts{Name: "borg_poll_failures_total", Help: "Poll streams that broke or could not be opened."}),
	}
}

func (m *metrics) countClaims(scheduler string, outcome state.Outcome) {
	m.claims.WithLabelValues(scheduler, "granted").Add(float64(outcome.Placed))
	m.claims.WithLabelValues(scheduler, "conflict").Add(float64(outcome.Conflicts))
	m.evictions.Add(float64(outcome.Evicted))
}
