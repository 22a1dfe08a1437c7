package jobfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.starlark.net/starlark"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

var updateField = field{
	name: "update", only: cell.JobSpec_SERVICE, aliases: []string{"rollout", "strategy", "update_config", "deploy"},
	read: readUpdate,
	show: showUpdate,
}

var maxUnavailableField = field{
	name: "max_unavailable", only: cell.JobSpec_SERVICE, aliases: []string{"disruption_budget", "min_available"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.MaxUnavailable = r.portion(v) },
	show: func(s *cell.JobSpec) []Setting { return showPortion(s.MaxUnavailable) },
}

var overridesField = field{
	name: "overrides", process: true,
	read: readOverrides,
	show: showOverrides,
}

func readUpdate(r *reader, s *cell.JobSpec, value starlark.Value) {
	call, ok := value.(*clause)
	if !ok || call.function != "rollout" {
		r.expected(`rollout(), as in rollout(batch = 2, deadline = "5m")`, value)
		return
	}
	u := &cell.Update{}
	r.arguments(call, "batch", parameters{
		"batch":         func(v starlark.Value) { u.Batch = r.portion(v) },
		"surge":         func(v starlark.Value) { u.Surge = r.portion(v) },
		"canaries":      func(v starlark.Value) { u.Canaries = r.count(v) },
		"promote_after": func(v starlark.Value) { u.PromoteAfter = r.duration(v) },
		"healthy_for":   func(v starlark.Value) { u.HealthyFor = r.duration(v) },
		"deadline":      func(v starlark.Value) { u.Deadline = r.duration(v) },
		"rollback":      func(v starlark.Value) { u.NoRollback = !r.truth(v) },
	})
	if proto.Size(u) > 0 {
		s.Update = u
	}
}

func (r *reader) portion(value starlark.Value) *cell.Portion {
	digits, percent := strings.CutSuffix(strings.TrimSpace(scalarText(value)), "%")
	number, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 32)
	if err != nil {
		r.expected(`a number of tasks, or a percentage such as "25%"`, value)
		return nil
	}
	return &cell.Portion{Number: uint32(number), Percent: percent}
}

func showPortion(portion *cell.Portion) []Setting {
	if portion == nil {
		return nil
	}
	return single(portion.Text())
}

func showUpdate(s *cell.JobSpec) []Setting {
	u := s.Update
	return slices.Concat(
		under(".batch", showPortion(u.GetBatch())), under(".surge", showPortion(u.GetSurge())), under(".canaries", unlessZero(u.GetCanaries())),
		under(".promote_after", showDuration(u.GetPromoteAfter())), under(".healthy_for", showDuration(u.GetHealthyFor())),
		under(".deadline", showDuration(u.GetDeadline())), under(".rollback", unlessTrue(!u.GetNoRollback())))
}

// under puts settings into a part of their field.
func under(part string, settings []Setting) []Setting {
	for i := range settings {
		settings[i].part = part
	}
	return settings
}

func readOverrides(r *reader, s *cell.JobSpec, value starlark.Value) {
	dict, ok := value.(*starlark.Dict)
	if !ok {
		r.expected(`a dict by task index, as in {0: override(env = {"ROLE": "leader"})}`, value)
		return
	}
	s.Overrides = map[uint32]*cell.Override{}
	for key, item := range dict.Entries() {
		problems := len(r.job.problems)
		index, own := r.count(key), &cell.Override{}
		if s.Overrides[index] != nil && len(r.job.problems) == problems {
			r.fail("task %d is given twice", index)
		}
		if call, ok := item.(*clause); !ok || call.function != "override" {
			r.expected("override()", item)
		} else {
			r.arguments(call, "command", parameters{
				"command": func(v starlark.Value) { own.Shell, own.Argv = r.command(v) },
				"env":     func(v starlark.Value) { own.Env = dictOf(r, v, r.word) },
				"files":   func(v starlark.Value) { own.Files = dictOf(r, v, r.text) },
			})
		}
		s.Overrides[index] = own
	}
}

func showOverrides(s *cell.JobSpec) (settings []Setting) {
	for index, own := range s.Overrides {
		task := fmt.Sprintf("[%d].", index)
		if own.GetShell() != "" || len(own.GetArgv()) > 0 {
			settings = append(settings, under(task+"command", showCommand(&cell.JobSpec{Shell: own.Shell, Argv: own.Argv}))...)
		}
		settings = slices.Concat(settings, under(task+"env", byKey(own.GetEnv(), showText)), under(task+"files", byKey(own.GetFiles(), showText)))
	}
	return settings
}
