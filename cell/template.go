package cell

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// MaxListed bounds the tasks of one job that a template lists. It gets those of the lowest indexes.
	MaxListed = 10_000
	// MaxRenderedSize bounds a templated file.
	MaxRenderedSize = 4 * MiB
	// ListPlaceholder begins the placeholder that stands for a list while a job file is read. No spec holds one.
	ListPlaceholder = "addresses:"
)

// TemplateSignals are those that may follow a rewrite.
var TemplateSignals = []string{"HUP", "INT", "QUIT", "TERM", "USR1", "USR2"}

// listFields are what a list fills in for each task. A field in double braces stands for itself in single ones.
var (
	listFields   = []string{"{address}", "{host}", "{port}", "{index}"}
	fieldPattern = regexp.MustCompile(`\{\{\w+\}\}|\{\w+\}`)
)

// JobName returns owner/job for a list in a job of that owner.
func (l *Template_List) JobName(owner string) string {
	if strings.Contains(l.Job, "/") {
		return l.Job
	}
	return owner + "/" + l.Job
}

// NeedsPort reports whether a task that lacks the port cannot be listed.
func (l *Template_List) NeedsPort() bool {
	return l.Port != "" || slices.ContainsFunc(l.pieces(), func(piece string) bool { return piece == "{address}" || piece == "{port}" })
}

// pieces cuts Each so that text is at even places and fields are at odd ones.
func (l *Template_List) pieces() (pieces []string) {
	from := 0
	for _, at := range fieldPattern.FindAllStringIndex(l.Each, -1) {
		pieces, from = append(pieces, l.Each[from:at[0]], l.Each[at[0]:at[1]]), at[1]
	}
	return append(pieces, l.Each[from:])
}

// Lists returns the lists among the parts.
func (t *Template) Lists() (lists []*Template_List) {
	for _, part := range t.GetParts() {
		if part.GetList() != nil {
			lists = append(lists, part.List)
		}
	}
	return lists
}

// ListedJobs returns, as owner/job and once each, the jobs whose addresses the spec's templates need.
func (s *JobSpec) ListedJobs() (jobs []string) {
	for _, template := range s.GetTemplates() {
		for _, list := range template.Lists() {
			jobs = append(jobs, list.JobName(s.Owner))
		}
	}
	slices.Sort(jobs)
	return slices.Compact(jobs)
}

// A Rendering is a templated file.
type Rendering struct {
	Text string
	// Warning says why a list is empty although its job has healthy tasks.
	Warning string
}

// Render writes the file for a task of owner, whose placeholders expand fills in.
func (t *Template) Render(owner string, jobs map[string]Endpoints, expand func(string) string) (r Rendering, err error) {
	var text strings.Builder
	for _, part := range t.Parts {
		if list := part.List; list == nil {
			text.WriteString(expand(part.Text))
		} else if job := list.JobName(owner); list.write(&text, jobs[job]) == 0 && len(jobs[job]) > 0 {
			r.Warning = strings.TrimSuffix(fmt.Sprintf("no healthy task of %s has a port named %q", job, list.Port), ` named ""`)
		}
		if int64(text.Len()) > MaxRenderedSize {
			return r, fmt.Errorf("it would be over the limit of %s", FormatSize(MaxRenderedSize))
		}
	}
	r.Text = text.String()
	return r, nil
}

// write gives up once the text is too long.
func (l *Template_List) write(text *strings.Builder, endpoints Endpoints) (listed int) {
	pieces, needsPort := l.pieces(), l.NeedsPort()
	for _, e := range endpoints {
		port, hasPort := e.Port(l.Port)
		if needsPort && !hasPort || int64(text.Len()) > MaxRenderedSize {
			continue
		}
		if listed++; listed > 1 {
			text.WriteString(l.Between)
		}
		for i, piece := range pieces {
			switch {
			case i%2 == 0:
			case piece == "{address}":
				piece = e.Address(port)
			case piece == "{host}":
				piece = e.Host
			case piece == "{port}":
				piece = strconv.FormatUint(uint64(port), 10)
			case piece == "{index}":
				piece = strconv.FormatUint(uint64(e.Index), 10)
			default:
				piece = piece[1 : len(piece)-1]
			}
			text.WriteString(piece)
		}
	}
	if listed == 0 {
		text.WriteString(l.Empty)
	}
	return listed
}
