package jobfile

import (
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
)

// Setting is the parsed value of a field, or of one key of it, as people read it.
type Setting struct {
	// part follows the field's name as it is, and key follows that in brackets.
	part, key string
	Value     string
	// Lines says that Value is text of several lines, as it is, rather than a literal.
	Lines bool
	// exact tells apart quantities that Value rounds to the same text.
	exact string
}

func (s Setting) suffix() string {
	if s.key == "" {
		return s.part
	}
	return s.part + "[" + literal(s.key) + "]"
}

// Difference is one setting that two specs disagree on. A side that lacks it has an empty Value.
type Difference struct {
	// Name is the field's, followed by the key if it has keys: env["MODE"].
	Name, Field   string
	Before, After Setting
	// Effect is what it does to the running tasks of a service.
	Effect cell.Effect
}

// Compare lists how two specs with defaults differ, in the order of the reference. Before may be nil.
func Compare(before, after *cell.JobSpec) []Difference {
	var differences []Difference
	if before != nil && before.Kind != after.Kind {
		differences = append(differences, Difference{"kind", "kind", Setting{Value: before.Kind.Word()}, Setting{Value: after.Kind.Word()}, cell.Restart})
	}
	for _, f := range fields {
		pairs := map[string][2]Setting{}
		for side, spec := range []*cell.JobSpec{before, after} {
			if spec == nil {
				continue
			}
			for _, setting := range f.show(spec) {
				pair := pairs[setting.suffix()]
				pair[side] = setting
				pairs[setting.suffix()] = pair
			}
		}
		for _, key := range sortedKeys(pairs) {
			d := Difference{Name: f.name + key, Field: f.name, Before: pairs[key][0], After: pairs[key][1], Effect: cell.EffectOf(f.name)}
			if d.Before == d.After {
				continue
			}
			if d.Before.Value == d.After.Value && d.Before.exact != "" {
				d.Before.Value += " (" + d.Before.exact + ")"
				d.After.Value += " (" + d.After.exact + ")"
			}
			differences = append(differences, d)
		}
	}
	return differences
}

func single(value string) []Setting {
	if value == "" {
		return nil
	}
	return []Setting{{Value: value}}
}

func unlessZero(number uint32) []Setting {
	if number == 0 {
		return nil
	}
	return single(fmt.Sprint(number))
}

func unlessFalse(truth bool) []Setting {
	if !truth {
		return nil
	}
	return single("True")
}

func unlessTrue(truth bool) []Setting {
	if truth {
		return nil
	}
	return single("False")
}

func showDuration(duration *durationpb.Duration) []Setting {
	if duration == nil {
		return nil
	}
	return single(cell.FormatDuration(duration.AsDuration()))
}

func byKey[V any](values map[string]V, show func(V) Setting) []Setting {
	var settings []Setting
	for key, value := range values {
		setting := show(value)
		setting.key = key
		settings = append(settings, setting)
	}
	return settings
}

// literal writes text as a job file would, in the quotes that need the fewest escapes.
func literal(text string) string {
	text = showPlaceholders(text)
	quoted := strconv.Quote(text)
	if strings.Contains(text, `"`) && !strings.Contains(text, "'") {
		return "'" + strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`) + "'"
	}
	return quoted
}

func showPlaceholders(text string) string {
	return cell.Expand(text, func(variable string) string {
		if port, ok := cell.PortOfVariable(variable); ok {
			return "‹port " + port + "›"
		}
		if variable == cell.LineVariable {
			return "‹line›"
		}
		return "‹index›"
	})
}

func showText(text string) Setting {
	if strings.Contains(text, "\n") {
		return Setting{Value: showPlaceholders(text), Lines: true}
	}
	return Setting{Value: literal(text)}
}

func showList(items []string) string { return showEach(items, literal) }

func showEach[T any](items []T, show func(T) string) string {
	if len(items) == 0 {
		return ""
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = show(item)
	}
	return "[" + strings.Join(texts, ", ") + "]"
}

func showCommand(s *cell.JobSpec) []Setting {
	if len(s.Argv) > 0 || s.Shell == "" {
		return single(showList(s.Argv))
	}
	return []Setting{showText(s.Shell)}
}

func showPorts(s *cell.JobSpec) []Setting {
	var ports []string
	for _, port := range s.Ports {
		if port.Number == 0 {
			ports = append(ports, port.Name)
		} else {
			ports = append(ports, fmt.Sprintf("%s=%d", port.Name, port.Number))
		}
	}
	return single(strings.Join(ports, ", "))
}

func showPackages(s *cell.JobSpec) []Setting {
	var settings []Setting
	for _, pkg := range s.Packages {
		settings = append(settings, Setting{key: pkg.Name, Value: fmt.Sprintf("sha256:%.12s", pkg.Digest), exact: pkg.Digest})
	}
	return settings
}
