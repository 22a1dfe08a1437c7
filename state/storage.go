package state

import "borgcell/cell"

// storage is the cell's secrets and volumes, and who names them.
type storage struct {
	secrets map[string]*Secret
	// secretsOf is by owner.
	secretsOf setsBy[string]
	// secretUsers and volumeUsers hold the job versions that name each owner/name.
	secretUsers, volumeUsers setsBy[versionKey]
	// untidy holds the secrets that may have a value which nothing names any more.
	untidy map[string]struct{}
	// volumes is by owner/name/index, and then by machine.
	volumes map[string]map[string]*cell.Volume
	// volumesOn is by the name of a machine, which may have been forgotten.
	volumesOn map[string]map[string]*cell.Volume
}

func (c *Cell) appendStorage(records []*Record) []*Record {
	records = appendRecords(records, c.secrets, (*Secret).record)
	for _, copies := range c.volumes {
		records = appendRecords(records, copies, volumeRecord)
	}
	return records
}

func (c *Cell) indexStorage(v *cell.Version, keep bool) {
	key, owner := versionKey{v.JobId, v.Number}, v.Spec.Owner
	for _, use := range v.Spec.SecretUses() {
		name := owner + "/" + use.Name
		swapNested(&c.secretUsers, name, key, struct{}{}, keep)
		c.reviewSecret(name)
	}
	for _, mount := range v.Spec.Volumes {
		if mount.Volume != "" {
			swapNested(&c.volumeUsers, owner+"/"+mount.Volume, key, struct{}{}, keep)
		}
	}
}

// liveJobs returns, by name, the jobs of those versions that run or are wanted.
func (c *Cell) liveJobs(versions map[versionKey]struct{}) []*Job {
	jobs := jobSet{}
	for key := range versions {
		if job := c.jobs[key.job]; c.versions[key].placements > 0 || job.Active() && job.Version == key.number {
			jobs[job] = struct{}{}
		}
	}
	return jobs.sorted()
}
