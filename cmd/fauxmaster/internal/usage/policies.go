package usage

import (
	"strconv"
	"time"

	"borgcell/borglet/reclaim"
	"borgcell/cell"
)

// Policy returns one machine's reservation at every step.
type Policy func(machine Trace) []cell.Amount

// DefaultPolicy names the estimator that borglets run.
const DefaultPolicy = "default"

// Policies has the borglet's estimator, and baselines to compare it with.
var Policies = map[string]Policy{
	DefaultPolicy:   estimator,
	"foresight":     foresight,
	"fixed-margins": fixedMargins,
	"days-peak":     daysPeak,
}

// predict reserves the whole limit at the first step. For each later one it reserves what next
// returns when given the step before, so that no reservation sees the usage it is scored against.
func predict(machine Trace, next func(step int) cell.Amount) []cell.Amount {
	reserved := []cell.Amount{machine.at(0).Limit}
	for step := range len(machine[0]) - 1 {
		reserved = append(reserved, next(step))
	}
	return reserved
}

func estimator(machine Trace) []cell.Amount {
	e, start := reclaim.New(reclaim.Config{}), time.Unix(0, 0)
	tasks := make([]reclaim.Task, len(machine))
	return predict(machine, func(step int) cell.Amount {
		for i, series := range machine {
			tasks[i] = reclaim.Task{ID: uint64(i), Job: strconv.Itoa(i), Limit: series[step].Limit, Usage: series[step].Usage, Started: start}
		}
		e.Observe(start.Add(time.Duration(step)*Step), tasks)
		return machine.at(step).Limit.Minus(e.Reclaimed())
	})
}

// foresight reserves exactly what will be used: the most that any policy could reclaim.
func foresight(machine Trace) []cell.Amount {
	reserved := make([]cell.Amount, len(machine[0]))
	for step := range reserved {
		reserved[step] = machine.at(step).Usage
	}
	return reserved
}

// fixedMargins is Koordinator's default: the last usage, plus 40% of the CPU limit and 35% of the memory limit.
func fixedMargins(machine Trace) []cell.Amount {
	return predict(machine, func(step int) cell.Amount {
		last := machine.at(step)
		return cell.Amount{
			cell.CPU: min(last.Limit[cell.CPU], last.Usage[cell.CPU]+last.Limit[cell.CPU]*40/100),
			cell.RAM: min(last.Limit[cell.RAM], last.Usage[cell.RAM]+last.Limit[cell.RAM]*35/100),
		}
	})
}

// daysPeak is 1.1 times the machine's peak in the last day, plus 5% of its limit.
func daysPeak(machine Trace) []cell.Amount {
	const stepsPerDay = int(24 * time.Hour / Step)
	var history []cell.Amount
	return predict(machine, func(step int) cell.Amount {
		last := machine.at(step)
		history = append(history, last.Usage)
		var reserved cell.Amount
		for d, limit := range last.Limit {
			var peak int64
			for _, used := range history[max(0, len(history)-stepsPerDay):] {
				peak = max(peak, used[d])
			}
			reserved[d] = min(limit, peak+peak/10+limit/20)
		}
		return reserved
	})
}
