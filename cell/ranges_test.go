package cell

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRangesBehaveAsASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var ranges Ranges
		model := map[uint32]bool{}
		for _, index := range rapid.SliceOf(rapid.Uint32Range(0, 30)).Draw(t, "indexes") {
			old, kept := ranges, slices.Clone(ranges)
			if model[index] = rapid.IntRange(0, 3).Draw(t, "adds") > 0; model[index] {
				ranges = ranges.With(index)
			} else {
				ranges = ranges.Without(index)
			}
			if !slices.Equal(old, kept) {
				t.Fatalf("the receiver changed from %v to %v", kept, old)
			}
		}
		var below uint32
		for index := range uint32(33) {
			next := index
			for model[next] {
				next++
			}
			if ranges.Contains(index) != model[index] || ranges.CountBelow(index) != below || ranges.Skip(index) != next {
				t.Fatalf("%v disagrees with %v at %d", ranges, model, index)
			}
			if model[index] {
				below++
			}
		}
	})
}
