package borgmaster

import (
	"context"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// maxOutsiders is how many outside schedulers get series of their own.
const maxOutsiders = 20

// metrics counts what the master does.
type metrics struct {
	registry, perTask                     *prometheus.Registry
	commitSeconds, commitRecords          prometheus.Histogram
	queries                               prometheus.Counter
	trimmed                               prometheus.Gauge
	claims, events, calls                 *prometheus.CounterVec
	pendingSeconds, callSeconds           *prometheus.HistogramVec
	pollSeconds                           prometheus.Histogram
	backupFailures                        prometheus.Counter
	polls, pollFailures, evictions, terms prometheus.Counter

	mu        sync.Mutex
	outsiders map[string]bool
}

func newMetrics(m *Master) *metrics {
	registry, perTask := prometheus.NewRegistry(), prometheus.NewRegistry()
	perTask.MustRegister(m.taskGauges())
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), m.gauges())
	with := promauto.With(registry)
	return &metrics{
		registry: registry, perTask: perTask, outsiders: map[string]bool{},
		pendingSeconds: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "borg_pending_duration_seconds", Help: "Time from when a task could be placed until it was.",
			Buckets: []float64{0.005, 0.02, 0.1, 0.5, 2, 10, 60, 300, 1800, 2 * 3600, 12 * 3600},
		}, []string{"band"}),
		pollSeconds: with.NewHistogram(prometheus.HistogramOpts{
			Name: "borg_poll_duration_seconds", Help: "Time from a poll that brings a machine new tasks until its answer.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 15),
		}),
		callSeconds: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "borg_api_call_duration_seconds", Help: "Time to answer a user's call that is no stream.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}, []string{"method"}),
		calls:          with.NewCounterVec(prometheus.CounterOpts{Name: "borg_api_calls_total", Help: "Users' calls that have ended."}, []string{"method", "code"}),
		events:         with.NewCounterVec(prometheus.CounterOpts{Name: "borg_events_total", Help: "Events that were committed."}, []string{"kind", "cause"}),
		backupFailures: with.NewCounter(prometheus.CounterOpts{Name: "borg_backup_failures_total", Help: "Regular backups that could not be written."}),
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

// outsiderLabel names an outside scheduler, until there have been too many.
func (m *metrics) outsiderLabel(name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.outsiders[name] && len(m.outsiders) >= maxOutsiders {
		return "outside"
	}
	m.outsiders[name] = true
	return "outside/" + name
}

// countEvents looks a series up once for each run of like events, since a commit's are mostly alike.
func (m *metrics) countEvents(events []*cell.Event) {
	for len(events) > 0 {
		first, alike := events[0], 1
		for alike < len(events) && events[alike].Kind == first.Kind && events[alike].Cause == first.Cause {
			alike++
		}
		m.events.WithLabelValues(first.Kind, first.Cause).Add(float64(alike))
		events = events[alike:]
	}
}

// countCall counts one at the master that the user reached, and not again at the leader.
func (m *metrics) countCall(ctx context.Context, method string, err error) (counted bool) {
	if !strings.HasPrefix(method, "/"+api.Master_ServiceDesc.ServiceName+"/") || identity.Caller(ctx).Kind == identity.Master {
		return false
	}
	if ctx.Err() != nil { // The usual end of a watch.
		err = status.FromContextError(ctx.Err()).Err()
	}
	m.calls.WithLabelValues(path.Base(method), code.Code(status.Code(err)).String()).Inc()
	return true
}

func (m *metrics) countUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	start := time.Now()
	reply, err := handler(ctx, request)
	if m.countCall(ctx, info.FullMethod, err) {
		m.callSeconds.WithLabelValues(path.Base(info.FullMethod)).Observe(time.Since(start).Seconds())
	}
	return reply, err
}

func (m *metrics) countStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	err := handler(server, stream)
	m.countCall(stream.Context(), info.FullMethod, err)
	return err
}
