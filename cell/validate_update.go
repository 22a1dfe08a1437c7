package cell

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
)

const maxOverrides = 256

func (v *validator) update() {
	s, u := v.spec, v.spec.Update
	if s.Kind != JobSpec_SERVICE {
		v.forbid("only a service has this field", use{"update", u != nil}, use{"max_unavailable", s.MaxUnavailable != nil})
		return
	}
	v.portion("max_unavailable", "", s.MaxUnavailable)
	if u == nil {
		return
	}
	v.portion("update", "batch", u.Batch)
	v.portion("update", "surge", u.Surge)
	none := func(p *Portion) bool { return p != nil && p.Number == 0 }
	deadline := s.WithDefaults("").RolloutDeadline()
	switch {
	case none(u.Batch):
		v.fail("update", "batch", "batch must be at least 1")
	case none(u.Surge) && none(s.MaxUnavailable):
		v.fail("update", "surge", "with surge and max_unavailable both 0, no task could ever be replaced")
	case u.Surge.GetNumber() > 0 && s.AtMostOnce:
		v.fail("update", "surge", "a task that is at_most_once always stops before its successor starts, so there can be no surge")
	case u.Canaries > MaxReplicas:
		v.fail("update", "canaries", "%d canaries are over the limit of %d", u.Canaries, MaxReplicas)
	case u.PromoteAfter != nil && u.Canaries == 0:
		v.fail("update", "promote_after", "promote_after needs canaries")
	case u.PromoteAfter.AsDuration() < 0 || u.PromoteAfter.AsDuration() > 30*Day:
		v.fail("update", "promote_after", "promote_after must be from 0s to 30d")
	case u.HealthyFor.AsDuration() < 0 || u.HealthyFor.AsDuration() > Day:
		v.fail("update", "healthy_for", "healthy_for must be from 0s to 1d")
	case deadline < time.Second || deadline > 30*Day:
		v.fail("update", "deadline", "deadline must be from 1s to 30d")
	case deadline <= s.FirstSteadyTime():
		v.fail("update", "deadline", "a new task counts only once it has been healthy for %s, so a deadline of %s could never be met: raise it, or lower healthy_for",
			FormatDuration(s.FirstSteadyTime()), FormatDuration(deadline))
	}
}

func (v *validator) portion(field, element string, p *Portion) {
	if p.GetPercent() && p.Number > 100 || p.GetNumber() > MaxReplicas {
		v.fail(field, element, "%s is more than all of the job's tasks", p.Text())
	}
}

// overrides comes last, since it would repeat for each task what is wrong with the job itself.
func (v *validator) overrides() {
	s := v.spec
	if s.Kind == JobSpec_ALLOC_SET {
		v.forbid("an alloc set runs nothing itself: set this on the jobs that run in it", use{"overrides", len(s.Overrides) > 0})
	}
	if !v.atMost("overrides", len(s.Overrides), maxOverrides) || len(v.problems) > 0 {
		return
	}
	replicas := *cmp.Or(s.Replicas, new(uint32(1)))
	for _, index := range slices.Sorted(maps.Keys(s.Overrides)) {
		element := fmt.Sprint(index)
		switch {
		case index >= replicas:
			v.fail("overrides", element, "the job has %s, counted from 0: there is no task %d", Count(replicas, "task"), index)
		case proto.Size(s.Overrides[index]) == 0:
			v.fail("overrides", element, "task %d: give a command, env or files", index)
		default:
			for _, problem := range s.ForTask(index).Problems(func(string) error { return nil }) {
				v.fail("overrides", element, "task %d: %s", index, problem)
			}
		}
	}
}

// updateMessages returns the parts of those fields in which knownFields must look.
func (s *JobSpec) updateMessages() []proto.Message {
	messages := []proto.Message{s.Update, s.Update.GetBatch(), s.Update.GetSurge(), s.MaxUnavailable}
	for _, override := range s.Overrides {
		messages = append(messages, override)
	}
	return messages
}
