package state

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// Until a rollout has shown its version to be good, only the tasks that it has begun to replace run that version. A task that is
// placed for any other reason stands in with the version that the rollout would fall back to. That holds whoever claims it: the committer
// tries the proven version first, on the machine of the claim.

// successorPatience is how long a drain waits for an unproven successor to turn healthy.
const successorPatience = 15 * time.Second

// provenVersion is what is derived from a rollout's fallback.
type provenVersion struct {
	number uint32
	spec   *cell.JobSpec
	class  *Class
	// against is the current spec, and unchanged has the tasks that see no difference between the two.
	against   *cell.JobSpec
	unchanged *cell.Equivalent
	// movedData is set if the two keep their data in different places, so that neither can stand in for the other.
	movedData bool
	// vainSearch only spares the committer work.
	vainSearch vainSearch
}

func (c *Cell) noteProven(job *Job, active bool) {
	old, fallback := job.proven, c.versions[versionKey{job.Id, job.Rollout.GetFallback()}]
	switch {
	case !active || fallback == nil:
		job.proven = nil
	case old != nil && old.number == fallback.Number && old.against == job.Spec:
		return
	default:
		spec := fallback.Spec
		job.proven = &provenVersion{
			number: fallback.Number, spec: spec, class: c.acquireClass(spec), against: job.Spec, unchanged: job.Spec.EquivalentTo(spec),
			movedData: !slices.EqualFunc(spec.Volumes, job.Spec.Volumes, func(a, b *cell.Mount) bool { return proto.Equal(a, b) }),
		}
	}
	if old != nil {
		c.releaseClass(old.class)
	}
}

// Unproven reports whether the job's rollout has a version to fall back to, and is halted, is not past its canaries, or has no healthy task yet.
func (j *Job) Unproven() bool {
	return j.proven != nil && (j.Rollout.State != cell.Rollout_ROLLING || j.Canaries() > 0 || j.Rollout.Reached == 0 && !j.Rollout.Promoted)
}

// StandsIn reports whether a placement was made, in the proven version, during a rollout that is still unproven.
func (j *Job) StandsIn(p *cell.Placement) bool {
	return j.Unproven() && p.Id > j.Rollout.AfterId && j.Outdated(p)
}

// NoteBegun records that the job's rollout has taken on these tasks.
func (tx *Tx) NoteBegun(job *Job, indexes []uint32) {
	if job.proven == nil || len(indexes) == 0 {
		return
	}
	tx.updateRollout(job, func(rollout *cell.Rollout) {
		for _, index := range indexes {
			rollout.Begun = cell.Ranges(rollout.Begun).With(index)
		}
	})
}

// TakeFromRollout calls off the replacement of p if its successor is of an unproven version and is slow to turn healthy,
// so that a drain can replace it with the proven one.
func (tx *Tx) TakeFromRollout(p *cell.Placement) {
	job := tx.jobs[p.JobId]
	if p.Leaving.GetRollout() && job.Unproven() && tx.mayStandIn(job, p.Index) && !job.placements[p.Index].Serving() &&
		tx.now-p.Leaving.SinceMs >= successorPatience.Milliseconds() && tx.KeepPlacement(p) {
		tx.updateRollout(job, func(rollout *cell.Rollout) { rollout.Begun = cell.Ranges(rollout.Begun).Without(p.Index) })
	}
}

// KeepsProven reports whether a task that is to be placed should run the proven version.
func (c *Cell) KeepsProven(job *Job, claim Claim) bool {
	if !job.Unproven() {
		return false
	}
	_, leaving := job.Pair(claim.Index)
	begun := cell.Ranges(job.Rollout.Begun).Contains(claim.Index) || claim.heir && leaving.Leaving.Rollout
	return !begun && c.mayStandIn(job, claim.Index)
}

func (c *Cell) mayStandIn(job *Job, index uint32) bool {
	proven := job.proven
	return !proven.movedData && proven.spec.Alloc == job.Spec.Alloc && !proven.unchanged.Covers(index) && c.deletedSecret(proven.spec) == ""
}

// AsProven returns a copy of an Unproven job that asks for what its proven version does. It is only for checks, and holds until the job next changes.
func (j *Job) AsProven() *Job {
	as := *j
	as.Spec, as.Class = j.proven.spec, j.proven.class
	return &as
}

// ShapeChanges reports whether the job is Unproven, its tasks may go on any machine, and machines may tell its two versions apart.
func (j *Job) ShapeChanges() bool {
	return j.Unproven() && j.Spec.Alloc == "" && j.Spec.Scheduler == "" && !j.Spec.EveryMachine && !j.Spec.Anchored() &&
		(j.proven.class != j.Class || j.proven.spec.MachineLimit() != j.Spec.MachineLimit())
}

// SearchForProven runs a search for room for an Unproven job's proven version, unless the last has only just been in vain.
func (tx *Tx) SearchForProven(job *Job, search func() (found bool)) {
	job.proven.vainSearch.unlessRecent(tx, job.proven.class, search)
}

// standIn goes by quota too, since the job is charged at the new version's size and band.
func (tx *Tx) standIn(job *Job, m *Machine, claim Claim, gated bool) bool {
	charged := charges{}
	charged.note(tx.Cell, job.Spec)
	claim.Version = job.proven.number
	return tx.Try(func() bool { return tx.placeAs(job, job.AsProven(), m, claim, gated) && tx.checkQuota(charged) == nil })
}
