package state

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
)

// keptVersions is how many versions a service keeps, besides the one that its rollout would fall back to.
const keptVersions = 10

type versionKey struct {
	job    uint64
	number uint32
}

type version struct {
	*cell.Version
	demand     cell.Amount
	account    *Account
	stake      *stake
	rate       *rate
	placements int
	// fingerprint is worked out when first needed, perhaps by several readers at once.
	fingerprint func() []byte
}

func (c *Cell) setVersion(record *cell.Version, keep bool) *cell.Version {
	entry := &version{Version: record, demand: record.Spec.Resources.Amount(), account: c.account(record.Spec), stake: c.stakeOf(record.Spec)}
	entry.fingerprint = sync.OnceValue(record.Spec.Fingerprint)
	if c.indexStorage(record, keep); keep {
		entry.rate = c.acquireRate(record.Spec)
	}
	if old := swap(&c.versions, versionKey{record.JobId, record.Number}, entry, keep); old != nil {
		c.releaseRate(old.rate)
		return old.Version
	}
	return nil
}

// Outdated reports whether a placement must give way to one of the current version.
func (j *Job) Outdated(p *cell.Placement) bool {
	return p.Restart || p.Version < j.RunnableVersion &&
		!slices.ContainsFunc(j.Equivalents, func(e *cell.Equivalent) bool { return e.Version == p.Version && e.Covers(p.Index) })
}

// equivalents compares a new spec with each version that still runs.
func (c *Cell) equivalents(job *Job, spec *cell.JobSpec) (found []*cell.Equivalent) {
	running := map[uint32]*cell.Version{}
	for p := range job.Placements() {
		running[p.Version] = c.VersionOf(p)
	}
	for _, number := range slices.Sorted(maps.Keys(running)) {
		if equivalent := spec.EquivalentTo(running[number].Spec); equivalent != nil {
			equivalent.Version = number
			found = append(found, equivalent)
		}
	}
	return found
}

// keptVersion returns nil unless the record keeps that version.
func keptVersion(record *cell.Job, number uint32) *cell.KeptVersion {
	if i := slices.IndexFunc(record.Kept, func(kept *cell.KeptVersion) bool { return kept.Number == number }); i >= 0 {
		return record.Kept[i]
	}
	return nil
}

// keep adds the record's version to its history, and lets the oldest go.
func (tx *Tx) keep(record *cell.Job, restores uint32) {
	record.Kept = append(record.Kept, &cell.KeptVersion{Number: record.Version, SubmittedMs: tx.now, SubmittedBy: tx.actor, Restores: restores})
	record.Kept = slices.DeleteFunc(record.Kept, func(kept *cell.KeptVersion) bool {
		return kept.Number+keptVersions <= record.Version && kept.Number != record.Rollout.GetFallback()
	})
}

func (tx *Tx) dropUnusedVersion(job *Job, number uint32) {
	if old := tx.versions[versionKey{job.Id, number}]; old != nil && old.placements == 0 && !job.keeps(number) {
		tx.remove(versionRecord(old.Version))
	}
}

func (j *Job) keeps(number uint32) bool {
	return number == j.Version || keptVersion(j.Job, number) != nil
}

// keptNumbers returns the versions that are stored whether or not they run.
func keptNumbers(record *cell.Job) []uint32 {
	var numbers []uint32
	for _, kept := range record.Kept {
		numbers = append(numbers, kept.Number)
	}
	return slices.Compact(append(numbers, record.Version))
}

// KeptSpec returns the spec of one of the job's Kept versions, and how many placements run it.
func (c *Cell) KeptSpec(job *Job, number uint32) (spec *cell.JobSpec, placements int) {
	v := c.versions[versionKey{job.Id, number}]
	return v.Spec, v.placements
}

// RollBack submits a kept version of a service anew.
func (tx *Tx) RollBack(name string, request *api.RollbackRequest) (change *api.JobChange, restores uint32, err error) {
	job, err := tx.OwnService(name, "roll back")
	if err != nil {
		return nil, 0, err
	}
	if request.DryRun {
		defer tx.rollbackTo(tx.savepoint())
	}
	switch restores = cmp.Or(request.Version, tx.previousVersion(job)); {
	case restores == 0:
		return nil, 0, status.Errorf(codes.FailedPrecondition, "%s has no earlier version that differs from this one and has not failed: see borgcfg get versions %[1]s", name)
	case keptVersion(job.Job, restores) == nil:
		return nil, 0, status.Errorf(codes.NotFound, "%s keeps no version %d: see borgcfg get versions %[1]s", name, restores)
	}
	if !job.Waits() { // A version that waits would undo the rollback.
		tx.dropWait(job)
	}
	change = &api.JobChange{Name: name, Before: liveSpec(job)}
	if spec, _ := tx.KeptSpec(job, restores); !proto.Equal(spec, job.Spec) {
		change.Action = api.JobChange_UPDATE
		if change.Disrupted, err = tx.restoreVersion(job, restores); err != nil {
			return nil, 0, err
		}
	}
	if change.After, change.Version = liveSpec(job), job.Version; request.DryRun {
		return change, restores, nil
	}
	change.Before, change.After = nil, nil
	return change, restores, checkConsent(&api.SubmitRequest{AllowDisruption: request.AllowDisruption}, change)
}

// previousVersion returns the one that a rollback goes to unless it is told, or zero.
func (c *Cell) previousVersion(job *Job) uint32 {
	if fallback := job.Rollout.GetFallback(); fallback != 0 {
		return fallback
	}
	for _, kept := range slices.Backward(job.Kept) {
		if spec, _ := c.KeptSpec(job, kept.Number); kept.Failure == "" && !proto.Equal(spec, job.Spec) {
			return kept.Number
		}
	}
	return 0
}

// restoreVersion admits a kept spec as Submit would. Its caller undoes it if it fails.
func (tx *Tx) restoreVersion(job *Job, number uint32) (disrupted uint32, err error) {
	spec, _ := tx.KeptSpec(job, number)
	if name := tx.deletedSecret(spec); name != "" {
		return 0, status.Errorf(codes.FailedPrecondition, "version %d needs a value of the secret %s that has been deleted", number, name)
	}
	return tx.updateWithinLimits(job, spec, number)
}

// updateWithinLimits is updateService with the checks of Submit. Its caller undoes it if it fails.
func (tx *Tx) updateWithinLimits(job *Job, spec *cell.JobSpec, restores uint32) (disrupted uint32, err error) {
	charged := charges{}
	charged.note(tx.Cell, spec)
	disrupted = tx.updateService(job, spec, "", restores)
	tx.matchJob(job)
	return disrupted, tx.checkLimits(spec, charged)
}

func (tx *Tx) checkLimits(spec *cell.JobSpec, charged charges) error {
	specs := []*cell.JobSpec{spec}
	return cmp.Or(tx.checkPool(spec), tx.checkAllocs(specs), tx.checkWriters(specs), tx.checkQuota(charged))
}

// deletedSecret returns the name of a secret whose value a kept spec needs and can no longer have, or "".
func (c *Cell) deletedSecret(spec *cell.JobSpec) string {
	for _, use := range spec.SecretUses() {
		if name := spec.Owner + "/" + use.Name; c.secrets[name].Revision(use.Revision) == nil {
			return name
		}
	}
	return ""
}

// PriorityOf returns that of a placement's version, or of its job if the placement has ended and the version with it.
func (c *Cell) PriorityOf(p *cell.Placement) uint32 {
	if v := c.versions[versionKey{p.JobId, p.Version}]; v != nil {
		return v.Spec.GetPriority()
	}
	return c.jobs[p.JobId].Spec.GetPriority()
}
