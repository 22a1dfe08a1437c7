package borgmaster

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"borgcell/borgmaster/monitor"
	"borgcell/cell/identity"
	"borgcell/cell/release"
	"borgcell/state"
)

var masterGauges monitor.Family

var (
	buildDesc     = masterGauges.Gauge("borg_build_info", "Always 1, with the version of this master.", "version")
	leaderDesc    = masterGauges.Gauge("borg_leader", "Whether this master leads.")
	sequenceDesc  = masterGauges.Gauge("borg_commit_sequence", "The last commit that this master has applied.")
	lowOnDiskDesc = masterGauges.Gauge("borg_low_on_disk", "Whether this master's disk is nearly full.")
	storeDesc     = masterGauges.Gauge("borg_store_bytes", "The size of this master's etcd file.")
	polledDesc    = masterGauges.Gauge("borg_polled_machines", "Machines in this master's share.")
	expiryDesc    = masterGauges.Gauge("borg_certificate_expiry_timestamp_seconds", "When this master's certificate ends, and the first of those of the machines that answer.", "kind")
	mastersDesc   = masterGauges.Gauge("borg_masters", "Masters by state.", "state")
)

// gauges has only the leader speak for the whole cell, and each master for what its share uses. So sums over the masters are right.
func (m *Master) gauges() prometheus.Collector {
	return slices.Concat(masterGauges, monitor.ShareGauges, monitor.CellGauges, monitor.WaitGauges).Collector(func(s *monitor.Samples) {
		r := m.replica.Load()
		t := r.term.Load()
		size, _ := r.member.Space()
		s.Add(buildDesc, 1, release.Version())
		s.Add(leaderDesc, oneIf(t != nil))
		s.Add(sequenceDesc, float64(r.sequence()))
		s.Add(lowOnDiskDesc, oneIf(r.headroom.low.Load()))
		s.Add(storeDesc, float64(size))
		s.Add(polledDesc, float64(r.shard.Size()))
		s.Add(expiryDesc, float64(r.keyring.Certificate().NotAfter.Unix()), string(identity.Master))
		monitor.ReadShare(s, r.view, r.shard.Usage)
		if t != nil {
			t.committer.waits.Read(s, time.Now())
			r.view.Read(func(c *state.Cell) { r.readCell(s, c) })
		}
	})
}

func (r *replica) readCell(s *monitor.Samples, c *state.Cell) {
	if expiresMs := c.SoonestExpiry(); expiresMs != 0 {
		s.Add(expiryDesc, float64(expiresMs/1000), string(identity.Machine))
	}
	masters := map[string]int{masterUp: 0, masterJoining: 0, masterUnreachable: 0}
	for _, master := range r.describeMasters(c) {
		masters[master.State]++
	}
	s.AddCounts(mastersDesc, masters)
	monitor.ReadCell(s, c, time.Now())
}

// taskGauges is kept apart from the rest, since every new task adds series.
func (m *Master) taskGauges() prometheus.Collector {
	return monitor.TaskGauges.Collector(func(s *monitor.Samples) {
		r := m.replica.Load()
		r.view.Read(func(c *state.Cell) { monitor.ReadTasks(s, c, r.shard.Usage) })
	})
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
