//go:build linux

package e2e_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell/api"
)

func TestChargesAndSeriesOutliveTheLeader(t *testing.T) {
	t.Parallel()
	r, all := newReplicatedCell(t)
	r.startBorglet("m1")
	r.borgcfg("up", r.jobFile(`service(name = "web", command = "hold 32 true", cpu = 0.5, ram = "1GiB")`))
	r.borgcfg("up", r.jobFile(`batch(name = "blink", command = "true", cpu = 1)`))
	charges := func() map[string]*api.Charge {
		var reply api.Charges
		r.check(protojson.Unmarshal([]byte(r.borgcfg("usage", "admin", "--jobs", "--since", "7d", "-o", "json")), &reply))
		byJob := map[string]*api.Charge{}
		for _, charge := range reply.Charges {
			byJob[charge.Job] = charge
		}
		return byJob
	}
	r.await("what the service uses is charged", func() bool { return charges()["admin/web"].GetUsedRamGibHours() > 0 })
	request := &api.SeriesRequest{Job: "web", Until: timestamppb.Now()}
	before, err := r.Client.ReadSeries(r.ctx, request)
	r.check(err)
	if last := before.Points[len(before.Points)-1].Prod; last.Limit.CpuMillis != 500 || last.Usage.GetRamBytes() == 0 {
		t.Errorf("the series is %v", before)
	}

	leader, followers := r.leaderOf(all)
	leader.Kill()
	r.borgcfg("down", "web")
	for _, m := range followers {
		after, err := r.through(m).retrying().Client.ReadSeries(r.ctx, request)
		// The step in which the request was made may have had its sample since.
		if r.check(err); len(after.Points) < len(before.Points) || !proto.Equal(&api.Series{Step: after.Step, Points: after.Points[:len(before.Points)]}, before) {
			t.Errorf("%s gives %v, in place of %v", m.folder, after, before)
		}
	}
	for job, cores := range map[string]float64{"admin/web": 0.5, "admin/blink": 1} {
		var placed, ended time.Time
		for _, event := range r.events(job) {
			switch event.Kind {
			case "placed":
				placed = event.Time.AsTime()
			case "exited", "killed":
				ended = event.Time.AsTime()
			}
		}
		if got := time.Duration(charges()[job].GetRequestedCoreHours() / cores * float64(time.Hour)).Round(time.Millisecond); got != ended.Sub(placed) || got == 0 {
			t.Errorf("%s is charged for %v, and was placed for %v", job, got, ended.Sub(placed))
		}
	}
	wantText(t, r.borgcfg("usage", "--since", "yesterday"), "core-hours", "admin  production", "admin  batch", "TOTAL")
	wantText(t, r.borgcfg("usage", "--since", "2020-01-01", "--until", "2020-02-01"), "Nothing was charged")
	wantText(t, r.expect(1, r.Command("borgcfg", "usage", "nobody")), `no user or team "nobody"`)
	wantText(t, r.expect(2, r.Command("borgcfg", "usage", "--since", "1d", "--until", "2d")), "later than")
}
