// Package usage replays traces of what tasks used, to score ways of setting reservations.
package usage

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"borgcell/cell"
)

// Step is the time between the samples of a trace.
const Step = 5 * time.Minute

// maxSpan keeps one wrong timestamp from filling memory with repeats.
const maxSpan = 366 * 24 * time.Hour

// Sample is one task at one step. Its usage is within its limit.
type Sample struct{ Limit, Usage cell.Amount }

// Series is one task's sample at every step. Until the task starts they are zero.
type Series []Sample

// Trace is the Series of several tasks, all of one length.
type Trace []Series

// reading is a row of a trace file.
type reading struct {
	seconds float64
	Sample
}

func newReading(seconds float64, limit, used cell.Amount) reading {
	for d := range used {
		used[d] = min(used[d], limit[d])
	}
	return reading{seconds, Sample{limit, used}}
}

// align puts each task's readings on the nearest of the steps that all tasks share.
// The tasks are in the order that compare gives their keys.
func align[Key comparable](tasks map[Key][]reading, compare func(a, b Key) int) (Trace, error) {
	first, last := math.Inf(1), math.Inf(-1)
	for _, readings := range tasks {
		slices.SortStableFunc(readings, func(a, b reading) int { return cmp.Compare(a.seconds, b.seconds) })
		first, last = min(first, readings[0].seconds), max(last, readings[len(readings)-1].seconds)
	}
	if last-first > maxSpan.Seconds() {
		return nil, fmt.Errorf("its times, read as seconds, span more than a year: %.0f to %.0f", first, last)
	}
	stepOf := func(seconds float64) int { return int(math.Round((seconds - first) / Step.Seconds())) }

	var trace Trace
	for _, key := range slices.SortedFunc(maps.Keys(tasks), compare) {
		series, readings := make(Series, stepOf(last)+1), tasks[key]
		var latest Sample
		for step := range series {
			for ; len(readings) > 0 && stepOf(readings[0].seconds) == step; readings = readings[1:] {
				latest = readings[0].Sample
			}
			series[step] = latest
		}
		trace = append(trace, series)
	}
	return trace, nil
}

// at returns the sum of the tasks' samples at a step.
func (t Trace) at(step int) Sample {
	var sum Sample
	for _, series := range t {
		sum = Sample{sum.Limit.Plus(series[step].Limit), sum.Usage.Plus(series[step].Usage)}
	}
	return sum
}
