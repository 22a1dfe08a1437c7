// Package backup reads and writes a whole cell as one file, in a single pass.
//
// The file is a gzipped tar of these entries, in this order:
//
//	manifest.json          a Manifest
//	ca-key.pem             the cell's CA
//	records/N              state.Changes: the stored records, each after those that it refers to
//	reclaimed              state.Changes: what each machine lent, which only simulations read
//	history/N              History
//	packages/OWNER.DIGEST  a package's archive
//	contents.json          Contents
package backup

// Format is the version of the layout, and of the records inside.
const Format = 1

const (
	manifestEntry  = "manifest.json"
	authorityEntry = "ca-key.pem"
	recordsFolder  = "records/"
	reclaimedEntry = "reclaimed"
	historyFolder  = "history/"
	packagesFolder = "packages/"
	contentsEntry  = "contents.json"

	// chunkSize is the size at which an entry of records or history is closed.
	chunkSize = 1 << 20
)
