package jobfile

import (
	"fmt"
	"strings"

	"go.starlark.net/starlark"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
)

var checkKinds = map[string]cell.HealthCheck_Kind{
	"http_check": cell.HealthCheck_HTTP, "tcp_check": cell.HealthCheck_TCP, "command_check": cell.HealthCheck_COMMAND,
}

var healthField = field{
	name: "health", only: cell.JobSpec_SERVICE,
	aliases: []string{"check", "health_check", "healthcheck", "probe", "liveness", "readiness", "liveness_probe", "readiness_probe"},
	read:    func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Health = r.check(v) },
	show:    func(s *cell.JobSpec) []Setting { return single(showCheck(s.Health)) },
}

func (r *reader) check(value starlark.Value) *cell.HealthCheck {
	call, ok := value.(*clause)
	if !ok || checkKinds[call.function] == 0 {
		r.expected("http_check(), tcp_check() or command_check()", value)
		return nil
	}
	c := &cell.HealthCheck{Kind: checkKinds[call.function]}
	first, takes := "port", parameters{
		"start_within": func(v starlark.Value) { c.StartWithin = r.duration(v) },
		"interval":     func(v starlark.Value) { c.Interval = r.duration(v) },
		"timeout":      func(v starlark.Value) { c.Timeout = r.duration(v) },
		"failures":     func(v starlark.Value) { c.Failures = new(r.count(v)) },
		"passes":       func(v starlark.Value) { c.Passes = new(r.count(v)) },
		"restart_after": func(v starlark.Value) {
			if c.NeverRestart = scalarText(v) == "never"; !c.NeverRestart {
				c.RestartAfter = r.duration(v)
			}
		},
	}
	if c.Kind == cell.HealthCheck_COMMAND {
		first, takes["command"] = "command", func(v starlark.Value) { c.Shell, c.Argv = r.command(v) }
	} else {
		takes["port"] = func(v starlark.Value) { c.Port = r.word(v) }
	}
	if c.Kind == cell.HealthCheck_HTTP {
		takes["path"] = func(v starlark.Value) { c.Path = r.text(v) }
		takes["headers"] = func(v starlark.Value) { c.Headers = dictOf(r, v, r.word) }
		takes["statuses"] = func(v starlark.Value) { c.Statuses = listOf(r, v, r.count) }
		takes["tls"] = func(v starlark.Value) { c.Tls = r.truth(v) }
	}
	r.arguments(call, first, takes)
	return c
}

// showCheck writes a check as a job file would, without what is the default.
func showCheck(c *cell.HealthCheck) string {
	if c == nil {
		return ""
	}
	standard := (&cell.JobSpec{Health: &cell.HealthCheck{Kind: c.Kind}}).WithDefaults("").Health
	var arguments []string
	usual := checkArguments(standard)
	for i, argument := range checkArguments(c) {
		if argument[1] != "" && argument != usual[i] {
			arguments = append(arguments, argument[0]+" = "+argument[1])
		}
	}
	return fmt.Sprintf("%s_check(%s)", strings.ToLower(c.Kind.String()), strings.Join(arguments, ", "))
}

func checkArguments(c *cell.HealthCheck) [][2]string {
	when := func(set bool, text string) string {
		if set {
			return text
		}
		return ""
	}
	duration := func(d *durationpb.Duration) string {
		return when(d != nil, literal(cell.FormatDuration(d.AsDuration())))
	}
	return [][2]string{
		{"port", when(c.Port != "", literal(c.Port))},
		{"path", literal(c.Path)},
		{"headers", showDict(c.Headers)},
		{"statuses", strings.ReplaceAll(fmt.Sprint(c.Statuses), " ", ", ")},
		{"tls", when(c.Tls, "True")},
		{"command", when(c.Shell != "", literal(c.Shell)) + showList(c.Argv)},
		{"start_within", duration(c.StartWithin)},
		{"interval", duration(c.Interval)},
		{"timeout", duration(c.Timeout)},
		{"failures", when(c.Failures != nil, fmt.Sprint(c.GetFailures()))},
		{"passes", when(c.Passes != nil, fmt.Sprint(c.GetPasses()))},
		{"restart_after", duration(c.RestartAfter) + when(c.NeverRestart, `"never"`)},
	}
}

func showDict(entries map[string]string) string {
	var pairs []string
	for _, key := range sortedKeys(entries) {
		pairs = append(pairs, literal(key)+": "+literal(entries[key]))
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}
