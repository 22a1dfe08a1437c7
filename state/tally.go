package state

import (
	"cmp"
	"slices"
	"sort"

	"borgcell/quota"
)

// Tally is what meters have come to.
type Tally map[MeterKey]*quota.Accrual

// Add leaves out what is nothing.
func (t Tally) Add(key MeterKey, accrued quota.Accrual) {
	if sum := t[key]; sum != nil {
		sum.Add(&accrued)
	} else if accrued != (quota.Accrual{}) {
		t[key] = new(accrued)
	}
}

// An entry is what one meter, or one job of several periods, has come to. That is not nothing.
type entry struct {
	key     MeterKey
	accrued quota.Accrual
	size    float64
	apart   bool
}

func appendEntry(entries []entry, key MeterKey, accrued quota.Accrual) []entry {
	if accrued == (quota.Accrual{}) {
		return entries
	}
	return append(entries, entry{key: key, accrued: accrued, size: accrued.Size()})
}

// largest returns up to so many of the entries, the largest first. It sorts only those, since they may be few among very many.
func largest(entries []*entry, most int) (top []*entry) {
	compare := func(a, b *entry) int {
		if a.size != b.size {
			return cmp.Compare(b.size, a.size)
		}
		return a.key.Compare(b.key)
	}
	for _, e := range entries {
		if len(top) < most || most > 0 && compare(e, top[most-1]) < 0 {
			at, _ := slices.BinarySearchFunc(top, e, compare)
			top = slices.Insert(top[:min(len(top), most-1)], at, e)
		}
	}
	return top
}

// fold adds the smallest jobs to their owners' others. Owners take turns, so one that has few jobs keeps them all.
func fold(entries []entry) Tally {
	byOwner := map[string][]*entry{}
	for i := range entries {
		if e := &entries[i]; e.key.Job != "" {
			byOwner[e.key.Owner] = append(byOwner[e.key.Owner], e)
		}
	}
	placesFor := func(turns int) (places int) {
		for _, jobs := range byOwner {
			places += min(len(jobs), turns)
		}
		return places
	}
	fullTurns := sort.Search(JobsPerPeriod, func(turns int) bool { return placesFor(turns+1) > JobsPerPeriod })
	var lastTurn []*entry
	for _, jobs := range byOwner {
		for turn, e := range largest(jobs, fullTurns+1) {
			if e.apart = turn < fullTurns; !e.apart {
				lastTurn = append(lastTurn, e)
			}
		}
	}
	for _, e := range largest(lastTurn, JobsPerPeriod-placesFor(fullTurns)) {
		e.apart = true
	}
	tally := Tally{}
	for i := range entries {
		if e := &entries[i]; e.apart {
			tally.Add(e.key, e.accrued)
		} else {
			tally.Add(MeterKey{AccountKey: e.key.AccountKey}, e.accrued)
		}
	}
	return tally
}
