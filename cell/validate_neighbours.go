package cell

import "slices"

const maxNeighbours = 16

// everyMachine refuses the fields that choose how many tasks there are, or which machines they go to.
func (v *validator) everyMachine() {
	s := v.spec
	if s.Kind != JobSpec_SERVICE {
		v.forbid("only a service can run on every machine", use{"every_machine", s.EveryMachine})
		v.forbid("only a service's tasks are ever moved to make room", use{"repack", s.NoRepack})
	} else if s.EveryMachine {
		v.forbid("an every_machine job has one task on each machine that matches its constraints: leave this out",
			use{"replicas", s.Replicas != nil}, use{"max_per_machine", s.MaxPerMachine > 0}, use{"prefer", len(s.Prefer) > 0},
			use{"spread", len(s.Spread) > 0}, use{"alloc", s.Alloc != ""}, use{"lost_after", s.LostAfter != nil && s.LostAfter.AsDuration() != DefaultLostAfter},
			use{"repack", s.NoRepack}, use{"autoscale", s.Autoscale != nil}, use{"overrides", len(s.Overrides) > 0})
		v.forbid("a named volume belongs to a task's index, and an every_machine task to its machine: use a host path", use{"volumes", s.NamesVolumes()})
		v.forbid("an every_machine task stops before its successor starts, so there can be no surge", use{"update", s.Update.GetSurge().GetNumber() > 0})
		v.forbid("an every_machine task stops before its successor starts, so with 0 none could ever be replaced",
			use{"max_unavailable", s.MaxUnavailable != nil && s.MaxUnavailable.Number == 0})
	}
}

func (v *validator) neighbours() {
	s := v.spec
	var seen []Name
	check := func(field string, jobs []string, ifSelf string) {
		if !v.atMost(field, len(jobs), maxNeighbours) {
			return
		}
		for _, text := range jobs {
			name, err := ParseName(text, s.Owner)
			switch {
			case err != nil:
				v.fail(field, text, "%v", err)
			case name.IsTask:
				v.fail(field, text, "%s is a task: name its job", quote(text))
			case name.JobName() == s.JobName():
				v.fail(field, text, "%s is this job itself: %s", quote(text), ifSelf)
			case slices.Contains(seen, name):
				v.fail(field, text, "%s is named twice in beside and away_from", quote(text))
			}
			seen = append(seen, name)
		}
	}
	check("beside", s.Beside, "its first task would have nowhere to go")
	check("away_from", s.AwayFrom, "write max_per_machine = 1")
}

// MachineLimit returns how many of the job's tasks one machine may have, or zero for any number.
func (s *JobSpec) MachineLimit() uint32 {
	if s.EveryMachine {
		return 1
	}
	return s.MaxPerMachine
}
