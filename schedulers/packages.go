package schedulers

import (
	"slices"

	"borgcell/cell"
	"borgcell/state"
)

// rememberedPackages is how many a machine is taken to have: those that its tasks used last.
const rememberedPackages = 32

// packageIndex guesses from the feed which machines have which packages. A wrong guess costs only a download.
type packageIndex struct {
	// digests has the latest last.
	digests map[*state.Machine][]string
	holders map[string][]*state.Machine
}

func newPackageIndex() packageIndex {
	return packageIndex{map[*state.Machine][]string{}, map[string][]*state.Machine{}}
}

// note takes in a placement that begins or ends.
func (index packageIndex) note(c *state.Cell, p *cell.Placement) {
	for _, pkg := range c.VersionOf(p).Spec.Packages {
		m := c.Machine(p.Machine)
		digests := index.digests[m]
		if at := slices.Index(digests, pkg.Digest); at >= 0 {
			digests = slices.Delete(digests, at, at+1)
		} else if index.holders[pkg.Digest] = append(index.holders[pkg.Digest], m); len(digests) == rememberedPackages {
			index.dropHolder(digests[0], m)
			digests = slices.Delete(digests, 0, 1)
		}
		index.digests[m] = append(digests, pkg.Digest)
	}
}

func (index packageIndex) forget(m *state.Machine) {
	for _, digest := range index.digests[m] {
		index.dropHolder(digest, m)
	}
	delete(index.digests, m)
}

func (index packageIndex) dropHolder(digest string, m *state.Machine) {
	holders := index.holders[digest]
	at := slices.Index(holders, m)
	if index.holders[digest] = slices.Delete(holders, at, at+1); len(holders) == 1 {
		delete(index.holders, digest)
	}
}

// missing returns the fraction of the packages that m would have to fetch.
func (index packageIndex) missing(packages []*cell.Package, m *state.Machine) float32 {
	digests, count := index.digests[m], 0
	for _, pkg := range packages {
		if !slices.Contains(digests, pkg.Digest) {
			count++
		}
	}
	return float32(count) / float32(len(packages))
}

// rarest returns the machines that have that one of the packages which the fewest have, but some do.
func (index packageIndex) rarest(packages []*cell.Package) (machines []*state.Machine) {
	for _, pkg := range packages {
		if holders := index.holders[pkg.Digest]; machines == nil || holders != nil && len(holders) < len(machines) {
			machines = holders
		}
	}
	return machines
}
