package cell

import (
	"maps"
	"slices"
	"strings"
)

const (
	maxTemplates = 16
	// maxLists is for all of a job's templates together.
	maxLists = 32
	// maxEachSize keeps a list of MaxListed tasks near the size of a file that is allowed.
	maxEachSize = 4096
)

func (v *validator) templates() {
	s := v.spec
	if !v.atMost("templates", len(s.Templates), maxTemplates) {
		return
	}
	taken, lists := append(slices.Sorted(maps.Keys(s.Files)), v.links...), 0
	for _, pkg := range s.Packages {
		taken = append(taken, pkg.GetName())
	}
	for _, t := range s.Templates {
		name := t.GetPath()
		overlaps := func(other string) bool {
			return strings.HasPrefix(name+"/", other+"/") || strings.HasPrefix(other, name+"/")
		}
		if !isLocalPath(name) {
			v.fail("templates", name, `%s is not a path inside the task's folder: write one such as "conf/app.ini", with no "." or ".."`, quote(name))
			continue
		} else if at := slices.IndexFunc(taken, overlaps); at >= 0 {
			v.fail("templates", name, "%s collides with %s, which is also put in the task's folder", quote(name), quote(taken[at]))
		}
		if taken, lists = append(taken, name), lists+len(t.Lists()); lists > maxLists {
			v.fail("templates", name, "the job's templates use addresses() more than %d times", maxLists)
			return
		}
		v.templateParts(t)
		v.templateAction(t)
	}
}

func (v *validator) templateParts(t *Template) {
	if len(t.Parts) == 0 {
		v.fail("templates", t.Path, "%s has no text", quote(t.Path))
	}
	for _, part := range t.Parts {
		switch {
		case part.GetList() == nil:
			v.expandable("templates", t.Path, part.GetText())
		case part.Text != "":
			v.fail("templates", t.Path, "a part of %s is both text and a list", quote(t.Path))
		default:
			v.templateList(t.Path, part.List)
		}
	}
}

func (v *validator) templateList(path string, list *Template_List) {
	if name, err := ParseName(list.Job, "owner"); err != nil {
		v.fail("templates", path, "addresses(): %v", err)
	} else if name.IsTask {
		v.fail("templates", path, "addresses(): %s is a task: name its job", quote(list.Job))
	}
	if err := CheckLabel(list.Port); err != nil && list.Port != "" {
		v.fail("templates", path, "addresses(): port: %v", err)
	}
	if list.Each == "" || len(list.Each)+len(list.Between) > maxEachSize {
		v.fail("templates", path, "addresses(): each must not be empty, and with between must not be over %d bytes", maxEachSize)
		return
	}
	if text := list.Each + list.Between + list.Empty; strings.Contains(text, placeholderMark) {
		v.fail("templates", path, "addresses(): port() and index() do not work inside it: write {port} or {index} for those of the listed task")
	} else {
		v.validText("templates", path, text)
	}
	for i, piece := range list.pieces() {
		if i%2 == 1 && !strings.HasPrefix(piece, "{{") && !slices.Contains(listFields, piece) {
			v.fail("templates", path, "addresses(): each: %s is not one of %s: write {%[1]s} to have it as it is", piece, strings.Join(listFields, ", "))
		}
	}
}

func (v *validator) templateAction(t *Template) {
	hasCommand := t.Shell != "" || len(t.Argv) > 0
	switch {
	case t.Signal != "" && hasCommand || t.Shell != "" && len(t.Argv) > 0:
		v.fail("templates", t.Path, "%s can be followed by a signal or by a command, not by both", quote(t.Path))
	case t.Signal != "" && !slices.Contains(TemplateSignals, t.Signal):
		v.fail("templates", t.Path, "the signal %s is not one of %s", quote(t.Signal), strings.Join(TemplateSignals, ", "))
	case len(t.Argv) > 0 && t.Argv[0] == "":
		v.fail("templates", t.Path, "the program's name is empty")
	case v.atMost("templates", len(t.Argv), maxArguments):
		for _, argument := range append([]string{t.Shell}, t.Argv...) {
			v.argument("templates", t.Path, argument)
		}
	}
}

func (v *validator) stopDelay() {
	s := v.spec
	if s.StopDelay != nil && s.Kind != JobSpec_SERVICE {
		v.fail("stop_delay", "", "only a service has a stop_delay: other tasks are stopped at once")
		return
	}
	v.duration("stop_delay", s.StopDelay, 0, maxStopDelay)
}
