package cell

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Effect is what a change to a service does to its running tasks.
type Effect string

// The effects, mildest first.
const (
	InPlace Effect = "in place"
	// Resize is InPlace for each task whose machine has the room, and Move for the others.
	Resize Effect = "in place where there is room, else a move"
	// Restart replaces each task, though its machine would still do.
	Restart Effect = "restart"
	// Move replaces each task under other rules of placement, so that its machine may no longer do.
	Move Effect = "move"
)

// effects is by the field's name in a job file, and any that is not here restarts. A field that
// has a way to clear it is one that tasks cannot see: a change to it alone starts no rollout.
var effects = map[string]struct {
	effect Effect
	clear  func(*JobSpec)
}{
	"replicas":        {InPlace, func(s *JobSpec) { s.Replicas = nil }},
	"labels":          {InPlace, func(s *JobSpec) { s.Labels = nil }},
	"prefer":          {InPlace, func(s *JobSpec) { s.Prefer = nil }},
	"spread":          {InPlace, func(s *JobSpec) { s.Spread = nil }},
	"lost_after":      {InPlace, func(s *JobSpec) { s.LostAfter = nil }},
	"at_most_once":    {InPlace, func(s *JobSpec) { s.AtMostOnce = false }},
	"autoscale":       {InPlace, func(s *JobSpec) { s.Autoscale = nil }},
	"scheduler":       {InPlace, func(s *JobSpec) { s.Scheduler = "" }},
	"stop_delay":      {InPlace, func(s *JobSpec) { s.StopDelay = nil }},
	"update":          {InPlace, func(s *JobSpec) { s.Update = nil }},
	"max_unavailable": {InPlace, func(s *JobSpec) { s.MaxUnavailable = nil }},
	"after":           {InPlace, func(s *JobSpec) { s.After = nil }},
	"repack":          {InPlace, func(s *JobSpec) { s.NoRepack = false }},

	"beside":          {effect: Move},
	"away_from":       {effect: Move},
	"cpu":             {effect: Resize},
	"ram":             {effect: Resize},
	"disk":            {effect: Move},
	"gpu":             {effect: Move},
	"constraints":     {effect: Move},
	"max_per_machine": {effect: Move},
	"pool":            {effect: Move},
	"alloc":           {effect: Move},
}

// EffectOf returns the effect of a change to one field, named as in a job file.
func EffectOf(field string) Effect { return cmp.Or(effects[field].effect, Restart) }

// AsTasksSeeIt leaves out what can change under a running task.
func (s *JobSpec) AsTasksSeeIt() *JobSpec {
	seen := proto.CloneOf(s)
	for _, field := range effects {
		if field.clear != nil {
			field.clear(seen)
		}
	}
	return seen
}

// ResizesInPlace reports whether a running task of an older spec will do for s once it has its CPU and memory.
func (s *JobSpec) ResizesInPlace(older *JobSpec) bool {
	before, after := older.AsTasksSeeIt(), s.AsTasksSeeIt()
	before.Resources.CpuMillis, before.Resources.RamBytes = after.Resources.CpuMillis, after.Resources.RamBytes
	return s.Kind == JobSpec_SERVICE && proto.Equal(before, after)
}

// ForTask returns the spec that one task runs, which has no overrides. It shares what it does not change.
func (s *JobSpec) ForTask(index uint32) *JobSpec {
	if len(s.GetOverrides()) == 0 {
		return s
	}
	return s.WithOverride(s.Overrides[index])
}

// WithOverride returns the spec of a task that has an override, or with nil of one that has none.
func (s *JobSpec) WithOverride(override *Override) *JobSpec {
	own := &JobSpec{}
	for field, value := range s.ProtoReflect().Range {
		own.ProtoReflect().Set(field, value)
	}
	own.Overrides = nil
	if override.GetShell() != "" || len(override.GetArgv()) > 0 {
		own.Shell, own.Argv = override.Shell, override.Argv
	}
	own.Env, own.Files = overlaid(s.Env, override.GetEnv()), overlaid(s.Files, override.GetFiles())
	return own
}

func overlaid(base, top map[string]string) map[string]string {
	if len(top) == 0 {
		return base
	}
	both := maps.Collect(maps.All(base))
	maps.Copy(both, top)
	return both
}

// EquivalentTo returns which tasks of an older spec will do for s, or nil if none will.
func (s *JobSpec) EquivalentTo(older *JobSpec) *Equivalent {
	before, after := older.AsTasksSeeIt(), s.AsTasksSeeIt()
	result := &Equivalent{All: proto.Equal(before.WithOverride(nil), after.WithOverride(nil))}
	overridden := slices.AppendSeq(slices.Collect(maps.Keys(before.Overrides)), maps.Keys(after.Overrides))
	slices.Sort(overridden)
	for _, index := range slices.Compact(overridden) {
		if proto.Equal(before.ForTask(index), after.ForTask(index)) != result.All {
			result.Exceptions = append(result.Exceptions, index)
		}
	}
	if !result.All && result.Exceptions == nil {
		return nil
	}
	return result
}

// Covers reports whether a task sees no difference. Nil covers none.
func (e *Equivalent) Covers(index uint32) bool {
	_, excepted := slices.BinarySearch(e.GetExceptions(), index)
	return e.GetAll() != excepted
}
