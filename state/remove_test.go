package state

import (
	"slices"
	"testing"

	"borgcell/cell"
)

func TestAJobGainsItsLowestFreeIndexesAndLosesItsHighest(t *testing.T) {
	const most = 7
	for pattern := range 1 << most {
		var vacant cell.Ranges
		var tasks []uint32
		for index := range uint32(most) {
			if pattern>>index&1 == 1 {
				vacant = vacant.With(index)
			} else {
				tasks = append(tasks, index)
			}
		}
		for size := range most + 3 {
			want := slices.Clone(tasks[:min(size, len(tasks))])
			for index := uint32(0); len(want) < size; index++ {
				if !slices.Contains(want, index) {
					want = append(want, index)
				}
			}
			slices.Sort(want)
			var got []uint32
			replicas, left := resized(most, vacant, uint32(size))
			for index := range replicas {
				if !cell.Ranges(left).Contains(index) {
					got = append(got, index)
				}
			}
			if !slices.Equal(got, want) || len(left) > 0 && left[len(left)-1] >= replicas {
				t.Fatalf("the tasks %v, made %d, are %v (%d less %v), want %v", tasks, size, got, replicas, left, want)
			}
		}
	}
}
