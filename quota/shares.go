package quota

import "borgcell/cell"

// Share is an owner's weighted dominant share. Whoever has the smallest is served next, so
// with deep backlogs the owners' dominant shares settle in the ratio of their weights.
func Share(held, capacity cell.Amount, weight float64) float64 {
	return held.DominantShare(capacity) / weight
}

// Guaranteed reports whether a minimum covers a task, given all that its owner holds with it.
// Such a task may evict one of equal priority that is not covered, and cannot be evicted that
// way itself. Since the test is the same on both sides, two owners never take turns at it.
func Guaranteed(minimum *cell.Limits, task, total cell.Amount) bool {
	for d := range cell.Dimensions {
		if _, promised := minimum.Of(d); promised && task[d] > 0 {
			return minimum.Cover(total)
		}
	}
	return false
}
