package cell

import (
	"crypto/sha256"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Fingerprint is equal for two specs if a running task of one will do for the other. It leaves out overrides: see ForTask.
func (s *JobSpec) Fingerprint() []byte {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(s.AsTasksSeeIt().WithOverride(nil)) // It has come in a message.
	sum := sha256.Sum256(data)
	return sum[:]
}

// InRanges reports whether any of the ranges holds id.
func InRanges(ranges []*IdRange, id uint64) bool {
	return slices.ContainsFunc(ranges, func(r *IdRange) bool { return id > r.After && id <= r.Through })
}

// Name returns owner/job/index.
func (u *Unknown) Name() string { return TaskName(u.Job, u.Placement.Index) }
