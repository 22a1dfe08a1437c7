package outsiders

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"borgcell/cell"
	"borgcell/state"
)

// shownFields is what a scheduler sees of any job's spec: what decides where and when its tasks may run. A field that is not listed is hidden.
var shownFields = []protoreflect.Name{
	"kind", "name", "owner", "labels", "replicas", "priority", "scheduler",
	"resources", "ports", "volumes", "constraints", "prefer", "spread", "max_per_machine", "pool", "alloc", "gang", "no_reclaim",
	"every_machine", "beside", "away_from", "no_repack", "opportunistic",
	"grace", "backoff", "retries", "time_limit", "lost_after", "at_most_once", "max_unavailable", "max_parallel",
}

// Visible returns what a scheduler may see of a record, which is nil for most that are not about placement.
func Visible(record *state.Record) *state.Record {
	switch kind := record.Kind.(type) {
	case *state.Record_Meta, *state.Record_Owner, *state.Record_Quota, *state.Record_Pool, *state.Record_Machine, *state.Record_Reclaimed,
		*state.Record_Task, *state.Record_Results, *state.Record_Placement, *state.Record_Hold, *state.Record_Volume:
		return record
	case *state.Record_Job:
		if kind.Job.Source != "" || kind.Job.After.GetNext() != nil {
			record = proto.CloneOf(record)
			record.GetJob().Source = ""
		}
		if after := record.GetJob().After; after.GetNext() != nil {
			after.Next = visibleSpec(after.Next)
		}
		return record
	case *state.Record_Unknown: // A guess at a command could be checked against its hash.
		record = proto.CloneOf(record)
		record.GetUnknown().Fingerprint = nil
		return record
	case *state.Record_Version:
		v := kind.Version
		shown := &cell.Version{JobId: v.JobId, Number: v.Number, Incarnation: v.Incarnation, Spec: visibleSpec(v.Spec)}
		return &state.Record{Kind: &state.Record_Version{Version: shown}, Deleted: record.Deleted}
	}
	return nil
}

func visibleSpec(spec *cell.JobSpec) *cell.JobSpec {
	shown := &cell.JobSpec{}
	from, to := spec.ProtoReflect(), shown.ProtoReflect()
	for _, name := range shownFields {
		if field := from.Descriptor().Fields().ByName(name); from.Has(field) {
			to.Set(field, from.Get(field))
		}
	}
	if spec.Image != nil {
		shown.Image = &cell.Image{Architectures: spec.Image.Architectures}
	}
	for _, sidecar := range spec.Sidecars { // They add to how long a task can last.
		timed := &cell.Sidecar{Grace: sidecar.Grace}
		if ready := sidecar.Ready; ready != nil {
			timed.Ready = &cell.HealthCheck{StartWithin: ready.StartWithin, Interval: ready.Interval, Timeout: ready.Timeout}
		}
		shown.Sidecars = append(shown.Sidecars, timed)
	}
	return shown
}
