package views

import (
	"fmt"
	"math/bits"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
)

// Measure is the most that one launch of a task was seen to use.
type Measure struct {
	Peak cell.Amount
	// Seen is for how long, and Whole whether that was all of a run that succeeded.
	Seen  time.Duration
	Whole bool
}

const (
	// A task that is still running must have been seen this long before less is recommended for it.
	enoughSeen = time.Minute
	leastCPU   = 10
	leastRAM   = 16 * cell.MiB
)

// Size recommends requests. Memory goes by the highest peak, because too little kills a task.
// CPU goes by that of nine tasks in ten, because too little only slows one.
func Size(requested cell.Amount, measures []Measure) *api.Sizing {
	if len(measures) == 0 {
		return &api.Sizing{}
	}
	var peak cell.Amount
	var cpus []int64
	var seen time.Duration
	trusted := false
	for _, measure := range measures {
		peak[cell.RAM], cpus, seen = max(peak[cell.RAM], measure.Peak[cell.RAM]), append(cpus, measure.Peak[cell.CPU]), max(seen, measure.Seen)
		trusted = trusted || measure.Whole || measure.Seen >= enoughSeen
	}
	slices.Sort(cpus)
	peak[cell.CPU] = cpus[(len(cpus)*9+9)/10-1]

	ideal := cell.Amount{cell.CPU: roundUpCPU(max(peak[cell.CPU]*11/10, leastCPU)), cell.RAM: roundUpRAM(max(peak[cell.RAM]*5/4, leastRAM))}
	if peak[cell.RAM] >= requested[cell.RAM]*19/20 { // The limit hides what it would have used.
		ideal[cell.RAM] = roundUpRAM(max(requested[cell.RAM], peak[cell.RAM]) * 3 / 2)
	}
	sizing, recommended := &api.Sizing{Tasks: uint32(len(measures)), Requested: requested.Resources(), Peak: peak.Resources()}, requested
	basis := fmt.Sprintf("%s, over up to %s", cell.Count(len(measures), "task"), cell.FormatDuration(max(seen.Round(time.Second), time.Second)))
	for _, d := range []cell.Dimension{cell.CPU, cell.RAM} {
		written, verb := d.Format(ideal[d]), "Lower"
		if d == cell.RAM {
			written = `"` + written + `"`
		}
		switch {
		case d == cell.RAM && peak[d] > requested[d]*9/10, d == cell.CPU && trusted && peak[d] > requested[d]*5/4:
			verb = "Raise"
		case !trusted || ideal[d] > requested[d]*2/3:
			continue
		}
		recommended[d] = ideal[d]
		sizing.Advice = append(sizing.Advice, fmt.Sprintf("%s %s from %s to %s: its peak was %s (%s).", verb, d, d.Format(requested[d]), written, d.Format(peak[d]), basis))
	}
	sizing.Recommended = recommended.Resources()
	return sizing
}

// roundUpCPU keeps two digits.
func roundUpCPU(millis int64) int64 {
	step := int64(10)
	for millis > 100*step {
		step *= 10
	}
	return (millis + step - 1) / step * step
}

// roundUpRAM keeps three binary digits, which gives sizes such as 96MiB and 1.25GiB.
func roundUpRAM(bytes int64) int64 {
	step := max(int64(1)<<bits.Len64(uint64(bytes))>>3, cell.MiB)
	return (bytes + step - 1) / step * step
}
