package cell

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

// What a job gets for the fields it leaves out.
const (
	DefaultCPUMillis = 100
	DefaultRAM       = 256 * MiB
	DefaultGrace     = 30 * time.Second
	DefaultLostAfter = time.Minute
	DefaultBackoff   = time.Second
)

// WithDefaults returns a copy of s in which every default is written out, so
// that two specs that mean the same are equal.
func (s *JobSpec) WithDefaults(submitter string) *JobSpec {
	full := proto.CloneOf(s)
	full.Owner = cmp.Or(full.Owner, submitter)
	if full.ForEach != nil {
		full.Replicas = cmp.Or(full.Replicas, new(full.ForEach.Count))
	}
	if full.fillAutoscale(); !full.EveryMachine {
		full.Replicas = cmp.Or(full.Replicas, new(uint32(1)))
	}
	band := Production
	if full.Kind == JobSpec_BATCH {
		band = Batch
	}
	full.Priority = cmp.Or(full.Priority, new(band.Priority()))
	full.Resources = cmp.Or(full.Resources, &Resources{})
	full.Resources.CpuMillis = cmp.Or(full.Resources.CpuMillis, DefaultCPUMillis)
	full.Resources.RamBytes = cmp.Or(full.Resources.RamBytes, DefaultRAM)
	full.LostAfter = cmp.Or(full.LostAfter, durationpb.New(DefaultLostAfter))
	if full.Kind == JobSpec_ALLOC_SET { // It has no process to stop or restart.
		return full
	}
	full.Health.fillDefaults(false)
	full.Cron.fillDefaults()
	full.fillSidecarDefaults()
	full.AtMostOnce = full.AtMostOnce || full.Writes()
	full.Grace = cmp.Or(full.Grace, durationpb.New(DefaultGrace))
	full.Backoff = cmp.Or(full.Backoff, durationpb.New(DefaultBackoff))
	return full
}
