package jobfile

import (
	"slices"

	"go.starlark.net/starlark"

	"borgcell/cell"
)

var sidecarsField = field{
	name: "sidecars", process: true, aliases: []string{"sidecar", "init_containers"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) {
		s.Sidecars = slices.DeleteFunc(listOf(r, v, r.sidecar), func(sidecar *cell.Sidecar) bool { return sidecar == nil })
	},
	show: showSidecars,
}

func (r *reader) sidecar(value starlark.Value) *cell.Sidecar {
	call, ok := value.(*clause)
	if !ok || call.function != "sidecar" {
		r.expected("sidecar()", value)
		return nil
	}
	s, problems := &cell.Sidecar{}, len(r.job.problems)
	r.arguments(call, "name", parameters{
		"name":    func(v starlark.Value) { s.Name = r.text(v) },
		"command": func(v starlark.Value) { s.Shell, s.Argv = r.command(v) },
		"env":     func(v starlark.Value) { s.Env = dictOf(r, v, r.word) },
		"grace":   func(v starlark.Value) { s.Grace = r.duration(v) },
		"stdin":   func(v starlark.Value) { s.Stdin = r.text(v) },
		"ready":   func(v starlark.Value) { s.Ready = r.check(v) },
	})
	if len(r.job.problems) > problems { // What could not be read must not be reported again as missing.
		return nil
	}
	return s
}

func showSidecars(spec *cell.JobSpec) []Setting {
	var names []string
	settings := map[string]Setting{}
	for _, s := range spec.Sidecars {
		names = append(names, s.Name)
		settings[s.Name+".command"] = showCommand(&cell.JobSpec{Shell: s.Shell, Argv: s.Argv})[0]
		for name, value := range s.Env {
			settings[s.Name+".env."+name] = showText(value)
		}
		if grace := s.Grace.AsDuration(); grace != cell.DefaultSidecarGrace {
			settings[s.Name+".grace"] = Setting{Value: cell.FormatDuration(grace)}
		}
		if s.Stdin != "" {
			settings[s.Name+".stdin"] = showText(s.Stdin)
		}
		if s.Ready != nil {
			settings[s.Name+".ready"] = Setting{Value: showCheck(s.Ready)}
		}
	}
	// The list itself is a setting, since they start in its order.
	return append(single(showList(names)), byKey(settings, func(setting Setting) Setting { return setting })...)
}
