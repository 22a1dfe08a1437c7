package packages

import (
	"cmp"
	"maps"
	"slices"

	"borgcell/state"
)

// InUse returns, in order, the packages of the jobs that could run again without being submitted, and the outputs of all.
func InUse(c *state.Cell) []Key {
	keys := map[Key]struct{}{}
	for version := range c.Versions() {
		if job := c.Job(version.JobId); len(version.Spec.Uploads()) == 0 || job.Stopped && job.EndedMs != 0 {
			continue
		}
		for _, pkg := range version.Spec.Uploads() {
			keys[Key{Owner: version.Spec.Owner, Digest: pkg.Digest}] = struct{}{}
		}
	}
	for job := range c.Jobs() {
		for output := range job.Outputs() {
			keys[Key{Owner: job.Spec.Owner, Digest: output.Digest}] = struct{}{}
		}
		for _, pkg := range job.After.GetNext().Uploads() {
			keys[Key{Owner: job.Spec.Owner, Digest: pkg.Digest}] = struct{}{}
		}
	}
	return slices.SortedFunc(maps.Keys(keys), func(a, b Key) int {
		return cmp.Or(cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Digest, b.Digest))
	})
}
