package jobfile

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"go.starlark.net/starlark"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

var templatesField = field{
	name: "templates", process: true, aliases: []string{"template"},
	read: readTemplates,
	show: showTemplates,
}

var stopDelayField = field{
	name: "stop_delay", only: cell.JobSpec_SERVICE, aliases: []string{"shutdown_delay", "pre_stop", "drain_delay"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.StopDelay = r.duration(v) },
	show: func(s *cell.JobSpec) []Setting { return showDuration(s.StopDelay) },
}

// addresses returns a placeholder. Being a string, a list can be joined to text in any way.
func addresses(args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	list := &cell.Template_List{Each: "{address}\n"}
	if err := starlark.UnpackArgs("addresses", args, kwargs,
		"job", &list.Job, "port??", &list.Port, "each??", &list.Each, "between??", &list.Between, "empty??", &list.Empty); err != nil {
		return nil, err
	}
	encoded, err := proto.Marshal(list)
	return starlark.String(cell.Placeholder(cell.ListPlaceholder + base64.StdEncoding.EncodeToString(encoded))), err
}

func readTemplates(r *reader, s *cell.JobSpec, value starlark.Value) {
	r.eachEntry(value, func(path string, item starlark.Value) {
		t := &cell.Template{Path: path}
		if text, isText := item.(starlark.String); isText {
			t.Parts = partsOf(string(text))
		} else if c, ok := item.(*clause); ok && c.function == "template" {
			r.arguments(c, "text", parameters{
				"text":    func(v starlark.Value) { t.Parts = partsOf(r.text(v)) },
				"signal":  func(v starlark.Value) { t.Signal = strings.TrimPrefix(strings.ToUpper(r.text(v)), "SIG") },
				"command": func(v starlark.Value) { t.Shell, t.Argv = r.command(v) },
			})
		} else {
			r.expected("a string, or template()", item)
		}
		s.Templates = append(s.Templates, t)
	})
	slices.SortFunc(s.Templates, func(a, b *cell.Template) int { return strings.Compare(a.Path, b.Path) })
}

// partsOf cuts text at each placeholder of a list. One that has been mangled stays in the text, and is refused there.
func partsOf(text string) (parts []*cell.Template_Part) {
	opening, closing, _ := strings.Cut(cell.Placeholder(cell.ListPlaceholder+"*"), "*")
	for text != "" {
		before, rest, _ := strings.Cut(text, opening)
		name, after, found := strings.Cut(rest, closing)
		list := &cell.Template_List{}
		if encoded, err := base64.StdEncoding.DecodeString(name); !found || err != nil || proto.Unmarshal(encoded, list) != nil {
			return append(parts, &cell.Template_Part{Text: text})
		}
		if before != "" {
			parts = append(parts, &cell.Template_Part{Text: before})
		}
		parts, text = append(parts, &cell.Template_Part{List: list}), after
	}
	return parts
}

func showTemplates(s *cell.JobSpec) (settings []Setting) {
	for _, t := range s.Templates {
		var text strings.Builder
		for _, part := range t.Parts {
			if text.WriteString(part.Text); part.List != nil {
				text.WriteString(showTemplateList(part.List))
			}
		}
		if t.Signal != "" {
			text.WriteString("‹then signal " + t.Signal + "›")
		} else if t.Shell != "" || len(t.Argv) > 0 {
			text.WriteString("‹then " + showCommand(&cell.JobSpec{Shell: t.Shell, Argv: t.Argv})[0].Value + "›")
		}
		setting := showText(text.String())
		setting.key = t.Path
		settings = append(settings, setting)
	}
	return settings
}

func showTemplateList(list *cell.Template_List) string {
	parts := []string{"addresses of " + list.Job}
	for _, option := range [][2]string{{"port", list.Port}, {"each", list.Each}, {"between", list.Between}, {"empty", list.Empty}} {
		if option[1] != "" {
			parts = append(parts, option[0]+" "+literal(option[1]))
		}
	}
	return "‹" + strings.Join(parts, ", ") + "›"
}

// missingPorts finds the lists that want a port which a job of the same file lacks.
func missingPorts(s *cell.JobSpec, specs map[string]*cell.JobSpec) (problems []cell.Problem) {
	for _, t := range s.Templates {
		for _, list := range t.Lists() {
			listed := specs[list.JobName(s.Owner)]
			if listed == nil || !list.NeedsPort() || slices.ContainsFunc(listed.Ports, func(p *cell.Port) bool { return p.GetName() == list.Port || list.Port == "" }) {
				continue
			}
			message := fmt.Sprintf("addresses(): %s has no ports: give it one, or list only {host}", list.Job)
			if len(listed.Ports) > 0 {
				message = fmt.Sprintf("addresses(): %s has no port %q, only: %s", list.Job, list.Port, showPorts(listed)[0].Value)
			}
			problems = append(problems, cell.Problem{Field: "templates", Element: t.Path, Message: message})
		}
	}
	return problems
}
