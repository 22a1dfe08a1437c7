package schedulers

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/constraints"
	"borgcell/state"
)

func (s *survey) remedies() []string {
	remedies := map[string]struct{}{}
	for refusal, t := range s.only {
		if change := s.changeFor(refusal, t.example); change != "" {
			remedies[fmt.Sprintf("%s, and %s would take a task.", change, cell.Count(t.machines, "machine"))] = struct{}{}
		}
	}
	sorted := slices.Sorted(maps.Keys(remedies))
	if s.draining > 0 {
		sorted = append(sorted, fmt.Sprintf("Wait for batch tasks to end: %s would then have room.", cell.Count(s.draining, "machine")))
	} else if s.bigEnough > 0 {
		sorted = append(sorted, fmt.Sprintf("Take down some services or allocs: %s would then have room.", cell.Count(s.bigEnough, "machine")))
	}
	if smaller := s.smallerRequest(); smaller != "" {
		sorted = append(sorted, fmt.Sprintf("Ask for %s or less, which %s has free now.", smaller, s.roomiest.Name))
	}
	add := "Add a machine with at least " + s.job.Class.Demand.String()
	if len(s.job.Class.Constraints) > 0 {
		add += " that matches the constraints"
	}
	if pool := s.job.Class.Pool; pool != "" {
		add += ", with --pool " + pool
	}
	return append(sorted, add+".")
}

func (s *survey) changeFor(refusal state.Refusal, example *state.Machine) string {
	switch refusal.Cause {
	case state.OtherPool:
		if example.Info.Pool == "" {
			return "Drop the job's pool"
		}
		return fmt.Sprintf("Set pool = %q, or another like it", example.Info.Pool)
	case state.Barred:
		return fmt.Sprintf("Have an admin add %s with `borgcfg pool set %s --owners`", s.job.Class.Owner, s.job.Class.Pool)
	case state.Held:
		if left := time.UnixMilli(example.Hold.ReadyByMs).Sub(s.now); s.job.IsBatch() && left > time.Second {
			return "Make time_limit and grace together less than " + cell.FormatDuration(left.Truncate(time.Second))
		}
	case state.Unreachable:
		return "Bring back what is unreachable, such as " + example.Name
	case state.Draining:
		return "Undrain what is ready for it, such as with `borgcfg undrain " + example.Name + "`"
	case state.NotBeside:
		if other := s.cell.JobNamed(refusal.Neighbour.Job); other == nil || !other.Active() {
			return "Bring up " + refusal.Neighbour.Job + ", which is not running, or drop it from beside"
		}
		return "Drop " + refusal.Neighbour.Job + " from beside"
	case state.NotAway:
		return "Drop " + refusal.Neighbour.Job + " from away_from"
	case state.Condition, state.Quarantined:
		return "Mend what is wrong with " + example.Name + " and any like it"
	case state.OtherOwner:
		return "Run the borglet as root on " + example.Name + " and any like it"
	case state.NoRuntime:
		return "Give " + example.Name + " and any like it runc or crun, and a borglet that runs as root"
	case state.OtherArchitecture:
		return "Build the image for " + example.Info.Arch + " too"
	case state.Unmatched:
		if missing := refusal.Constraint.MissingAttrs(example.Machine); refusal.Verdict == constraints.Lacks && len(missing) > 0 {
			return fmt.Sprintf("Give the borglets that lack it a matching --attr %s=VALUE", missing[0])
		} else if refusal.Verdict != constraints.Differs {
			return ""
		}
		return "Drop the constraint `" + refusal.Constraint.Text + "`"
	case state.PathBarred, state.PathWritten:
		return changeForMount(refusal.Cause, refusal.Mount, example)
	case state.PortTaken:
		return fmt.Sprintf("Let the cell choose the port instead of fixing it at %d", refusal.Port)
	case state.NoPorts:
		return "Widen the borglets' --task-ports"
	case state.MachineLimit:
		return fmt.Sprintf("Raise max_per_machine to %d", s.job.CountOn(example)+1)
	}
	return ""
}

// smallerRequest returns the fields to change for a task to fit the roomiest machine, or "" if that is full.
func (s *survey) smallerRequest() string {
	if s.roomiest == nil || s.roomiest.Hold != nil && s.roomiest.Holder != s.job {
		return ""
	}
	var fields []string
	for _, refusal := range state.Refusals(s.job, s.roomiest, s.now) {
		d := refusal.Dimension
		free := largestRequest(s.roomiest, s.job.Class, d)
		written := d.Format(free)
		if d == cell.RAM || d == cell.Disk {
			free /= cell.MiB // Rounded down, so that the advice holds.
			written = fmt.Sprintf(`"%dMiB"`, free)
		}
		if free <= 0 {
			return ""
		}
		fields = append(fields, d.String()+" = "+written)
	}
	return strings.Join(fields, " and ")
}

// largestRequest returns the most of one resource that a task could ask for and have on m.
func largestRequest(m *state.Machine, class *state.Class, d cell.Dimension) int64 {
	if d != cell.GPU {
		return max(m.FreeFor(class)[d], 0)
	}
	var whole, share int64
	for _, device := range m.GPUs {
		free := m.FreeOnGPU(&m.Used, device)
		whole, share = whole+free/cell.WholeGPU*cell.WholeGPU, max(share, free)
	}
	return max(whole, share)
}
