package state

import (
	"cmp"
	"maps"
	"slices"
)

// swap stores or deletes a value, and returns the one that was there. It makes the map when first needed.
func swap[K comparable, V any, M ~map[K]V](table *M, key K, value V, keep bool) V {
	old := (*table)[key]
	switch {
	case !keep:
		delete(*table, key)
	case *table == nil:
		*table = M{key: value}
	default:
		(*table)[key] = value
	}
	return old
}

type setsBy[K comparable] = map[string]map[K]struct{}

// swapNested is swap for a table of tables, and keeps none that is empty.
func swapNested[K comparable, V any](tables *map[string]map[K]V, name string, key K, value V, keep bool) V {
	table := (*tables)[name]
	old := swap(&table, key, value, keep)
	swap(tables, name, table, len(table) > 0)
	return old
}

func sortedValues[K cmp.Ordered, V any](table map[K]V) []V {
	values := make([]V, 0, len(table))
	for _, key := range slices.Sorted(maps.Keys(table)) {
		values = append(values, table[key])
	}
	return values
}

// count returns how many of the conditions hold.
func count(conditions ...bool) (held int) {
	for _, holds := range conditions {
		if holds {
			held++
		}
	}
	return held
}
