// Package backup reads and writes a whole cell as one file, in a single pass.
//
// The file is a gzipped tar of these entries, in this order:
//
//	manifest.json          a Manifest
//	ca-key.pem             the cell's CA
//	records/N              state.Changes: the stored records, each after those that it refers to
//	history/N              History
//	packages/OWNER.DIGEST  a package's archive
//	contents.json          Contents
package backup

import (
	"cmp"
	"maps"
	"slices"

	"borgcell/borgmaster/packages"
	"borgcell/state"
)

// Format is the version of the layout, and of the records inside.
const Format = 1

const (
	manifestEntry  = "manifest.json"
	authorityEntry = "ca-key.pem"
	recordsFolder  = "records/"
	historyFolder  = "history/"
	packagesFolder = "packages/"
	contentsEntry  = "contents.json"

	// chunkSize is the size at which an entry of records or history is closed.
	chunkSize = 1 << 20
)

// PackagesInUse returns, in order, the packages of the jobs that could run again without being submitted.
func PackagesInUse(c *state.Cell) []packages.Key {
	keys := map[packages.Key]struct{}{}
	for version := range c.Versions() {
		if job := c.Job(version.JobId); job.Stopped && job.EndedMs != 0 {
			continue
		}
		for _, pkg := range version.Spec.Packages {
			keys[packages.Key{Owner: version.Spec.Owner, Digest: pkg.Digest}] = struct{}{}
		}
	}
	return slices.SortedFunc(maps.Keys(keys), func(a, b packages.Key) int {
		return cmp.Or(cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Digest, b.Digest))
	})
}
