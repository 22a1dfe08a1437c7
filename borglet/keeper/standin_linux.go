package keeper

import (
	"strings"
	"time"

	"borgcell/borglet/isolate"
	"borgcell/cell"
)

const standInInterval = 20 * time.Millisecond

// standIn defends prod's memory while there is no borglet, more simply than that would.
//
// Leaving it to the kernel is not enough. That passes over a victim that is exiting and has yet
// to free its memory, and if prod meets the limit just then, prod is the only choice left.
type standIn struct {
	host isolate.Host
	// What it has set: the pace of non-prod, and by how much the limit of all tasks exceeds the machine's memory.
	pace   isolate.Pace
	lifted int64
}

// changeGuard follows a borglet's coming or going.
func (k *keeper) changeGuard() {
	if k.tree == nil {
		return
	}
	if k.events != nil {
		// The limit stays as it is until the borglet has seen for itself: a victim may still be freeing its memory.
		if k.standIn != nil && k.standIn.pace != isolate.Yielding {
			_ = k.tree.SetPace(isolate.Yielding)
		}
		k.standIn = nil
		return
	}
	// The borglet may have died in the midst of its defence, so nothing is taken as set.
	k.standIn = &standIn{host: isolate.Here.MeasureHost(), pace: -1, lifted: -1}
	k.lookAgain(k.standIn)
}

func (k *keeper) lookAgain(s *standIn) {
	pace, lifted := k.defend(s.host)
	if lifted != s.lifted && k.tree.LimitMemory(k.tree.RAM+lifted) == nil {
		s.lifted = lifted
	}
	if pace != s.pace && k.tree.SetPace(pace) == nil {
		s.pace = pace
	}
	// With no borglet nothing new starts, so once nothing is lent that is final.
	if lifted > 0 {
		k.later(standInInterval, func() {
			if k.standIn == s {
				k.lookAgain(s)
			}
		})
	}
}

// defend evicts the youngest non-prod task if the machine is out of memory. It returns what to set meanwhile.
func (k *keeper) defend(host isolate.Host) (pace isolate.Pace, lifted int64) {
	nonProd := k.tree.Class(false)
	var youngest *launch
	var limits, nonProdLimits int64
	dying := false
	for _, l := range k.launches {
		if l.Group == nil || l.finished {
			continue
		}
		if limits += l.Group.Limits.RAM; strings.HasPrefix(l.Group.Path, nonProd.Path+"/") {
			nonProdLimits, dying = nonProdLimits+l.Group.Limits.RAM, dying || l.killed || l.End != nil
			if youngest == nil || l.StartedMS > youngest.StartedMS {
				youngest = l
			}
		}
	}
	if youngest == nil || limits <= k.tree.RAM {
		return isolate.Yielding, 0
	}
	free := min(k.tree.RAM-k.tree.Class(true).Memory().WorkingSet-nonProd.Memory().WorkingSet, host.Available())
	if !dying && free < min(k.tree.RAM/50, 2*cell.GiB) {
		k.condemn(youngest, Verdict{Cause: cell.Exit_EVICTED, Reason: "evicted for production: its machine ran out of memory while the borglet was down"})
		dying = true
	}
	if dying { // A victim needs the CPU to give its memory back.
		return isolate.Hastened, nonProdLimits
	}
	return isolate.Yielding, nonProdLimits
}
