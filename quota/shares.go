package quota

import "borgcell/cell"

// Share is an owner's weighted dominant share. Whoever has the smallest is served next, so
// with deep backlogs the owners' dominant shares settle in the ratio of their weights.
//
// Being served puts an owner above the line by half a task on average, which would favour those
// with large tasks or small weights. So half of one of its tasks is counted in advance.
func Share(held cell.Amount, tasks int, capacity cell.Amount, weight float64) float64 {
	return held.DominantShare(capacity) * (1 + 0.5/float64(max(tasks, 1))) / weight
}

// Guaranteed reports whether a minimum covers a task, given all that its owner holds with it.
// Such a task may evict one of equal priority that is not covered, and cannot be evicted that
// way itself. Since the test is the same on both sides, two owners never take turns at it.
//
// Of a resource that it does not name, a minimum covers the same fraction of the cell as of
// those that it does. Otherwise a promise of one core would win every GPU.
func Guaranteed(minimum *cell.Limits, task, total, capacity cell.Amount) bool {
	var promised, unnamed cell.Amount
	concerned := false
	for d := range cell.Dimensions {
		var named bool
		if promised[d], named = minimum.Of(d); !named {
			unnamed[d] = total[d]
		}
		concerned = concerned || named && task[d] > 0
	}
	return concerned && minimum.Cover(total) && unnamed.DominantShare(capacity) <= promised.DominantShare(capacity)
}
