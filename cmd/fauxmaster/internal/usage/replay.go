package usage

import (
	"slices"

	"borgcell/cell"
)

const tasksPerMachine = 10

// Score is how a Policy did on one resource.
type Score struct {
	// Reclaimed is 1 − Σ reservation / Σ limit.
	Reclaimed float64 `json:"reclaimed"`
	// Violations is the share of machine-steps whose usage exceeds the reservation.
	Violations float64 `json:"violations"`
}

// Result is how a Policy did on a Trace.
type Result struct {
	CPU Score `json:"cpu"`
	RAM Score `json:"ram"`
}

// Replay puts the tasks on machines in order, ten to each, and scores the policy's reservations.
func Replay(trace Trace, policy Policy) Result {
	var cpu, ram tally
	for machine := range slices.Chunk(trace, tasksPerMachine) {
		for step, reserved := range policy(machine) {
			total := machine.at(step)
			cpu.add(total, reserved, cell.CPU)
			ram.add(total, reserved, cell.RAM)
		}
	}
	return Result{CPU: cpu.score(), RAM: ram.score()}
}

type tally struct{ limit, reserved, steps, violations float64 }

func (t *tally) add(total Sample, reserved cell.Amount, d cell.Dimension) {
	t.limit += float64(total.Limit[d])
	t.reserved += float64(reserved[d])
	t.steps++
	if total.Usage[d] > reserved[d] {
		t.violations++
	}
}

func (t *tally) score() Score {
	if t.limit == 0 {
		return Score{}
	}
	return Score{Reclaimed: 1 - t.reserved/t.limit, Violations: t.violations / t.steps}
}
