package cell

import "slices"

// Ranges is a set of task indexes, as rising bounds: each pair is a start and
// the index just past the end. {0, 3, 7, 8} holds 0, 1, 2 and 7.
type Ranges []uint32

// boundsUpTo counts the bounds at or below index, which is odd inside a range.
func (r Ranges) boundsUpTo(index uint32) int {
	at, found := slices.BinarySearch(r, index)
	if found {
		at++
	}
	return at
}

// Contains reports whether index is in the set.
func (r Ranges) Contains(index uint32) bool { return r.boundsUpTo(index)%2 == 1 }

// Skip returns the first index from this one on that is not in the set.
func (r Ranges) Skip(index uint32) uint32 {
	if at := r.boundsUpTo(index); at%2 == 1 {
		return r[at]
	}
	return index
}

// With returns the set with index added. It leaves r as it is.
func (r Ranges) With(index uint32) Ranges {
	at := r.boundsUpTo(index)
	if at%2 == 1 {
		return r
	}
	before, added, after := r[:at], Ranges{index, index + 1}, r[at:]
	if len(before) > 0 && before[at-1] == index {
		before, added = before[:at-1], added[1:]
	}
	if len(after) > 0 && after[0] == index+1 {
		added, after = added[:len(added)-1], after[1:]
	}
	return slices.Concat(before, added, after)
}

// Without returns the set with an index taken out. It does not change r.
func (r Ranges) Without(index uint32) Ranges {
	at := r.boundsUpTo(index)
	if at%2 == 0 {
		return r
	}
	before, gap, after := r[:at], Ranges{index, index + 1}, r[at:]
	if before[at-1] == index {
		before, gap = before[:at-1], gap[1:]
	}
	if after[0] == index+1 {
		gap, after = gap[:len(gap)-1], after[1:]
	}
	return slices.Concat(before, gap, after)
}

// CountBelow returns how many indexes of the set are below limit.
func (r Ranges) CountBelow(limit uint32) uint32 {
	var count uint32
	for i := 0; i < len(r) && r[i] < limit; i += 2 {
		count += min(r[i+1], limit) - r[i]
	}
	return count
}
