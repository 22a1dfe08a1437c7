package link

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/state"
)

func TestOnlyAStopThatClientsCouldNoticeIsDelayed(t *testing.T) {
	type change func(spec *cell.JobSpec, stopped, other *cell.Placement)
	for name, c := range map[string]struct {
		change change
		want   time.Duration
	}{
		"one of two": {func(*cell.JobSpec, *cell.Placement, *cell.Placement) {}, cell.DefaultStopDelay},
		"the last":   {func(_ *cell.JobSpec, _, other *cell.Placement) { other.StopReason = "down" }, 0},
		"no ports":   {func(s *cell.JobSpec, _, _ *cell.Placement) { s.Ports = nil }, 0},
		"batch":      {func(s *cell.JobSpec, _, _ *cell.Placement) { s.Kind = cell.JobSpec_BATCH }, 0},
		"unhealthy":  {func(_ *cell.JobSpec, p, _ *cell.Placement) { p.Progress.Unready = true }, 0},
		"turned off": {func(s *cell.JobSpec, _, _ *cell.Placement) { s.StopDelay = durationpb.New(0) }, 0},
		"set, and the last": {func(s *cell.JobSpec, _, other *cell.Placement) {
			s.StopDelay, other.StopReason = durationpb.New(time.Minute), "down"
		}, time.Minute},
		"set, and evicted": {func(s *cell.JobSpec, p, _ *cell.Placement) {
			s.StopDelay, p.Evicted = durationpb.New(time.Minute), true
		}, 0},
	} {
		spec := (&cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "web", Shell: "x", Ports: []*cell.Port{{Name: "http"}}}).WithDefaults("ann")
		placed := func(index uint32, reason string) *cell.Placement {
			return &cell.Placement{Id: 2 + uint64(index), JobId: 1, Version: 1, Index: index, Machine: "m", StopReason: reason, Progress: &cell.Progress{Phase: cell.Progress_RUNNING}}
		}
		stopped, other, view := placed(0, "replaced"), placed(1, ""), state.New()
		c.change(spec, stopped, other)
		for _, record := range []*state.Record{
			{Kind: &state.Record_Owner{Owner: &state.Owner{Name: "ann"}}},
			{Kind: &state.Record_Machine{Machine: &cell.Machine{Name: "m", Info: &cell.MachineInfo{}}}},
			{Kind: &state.Record_Version{Version: &cell.Version{JobId: 1, Number: 1, Spec: spec}}},
			{Kind: &state.Record_Job{Job: &cell.Job{Id: 1, Name: "ann/web", Version: 1, Replicas: 2}}},
			{Kind: &state.Record_Placement{Placement: stopped}},
			{Kind: &state.Record_Placement{Placement: other}},
		} {
			view.Apply(record)
		}
		if got := time.Duration(withStopDelay(view, stopped).StopDelayMs) * time.Millisecond; got != c.want || stopped.StopDelayMs != 0 {
			t.Errorf("%s: the delay is %s, want %s; the record has %d", name, got, c.want, stopped.StopDelayMs)
		}
	}
}
