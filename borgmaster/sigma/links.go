package sigma

import (
	"html/template"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// funcs are the templates' functions that depend on the visit.
func (v *visit) funcs() template.FuncMap {
	return template.FuncMap{
		"param": v.param, "here": v.with, "others": v.others, "sortable": v.sortable,
		"clock": func(t *timestamppb.Timestamp) string { return v.clock(t.AsTime()) },
	}
}

func (v *visit) param(name string) string { return strings.TrimSpace(v.params.Get(name)) }

const clockLayout = "Jan 2, 15:04:05"

func (v *visit) clock(t time.Time) string { return t.In(v.zone).Format(clockLayout) }

// with returns this page's URL with some parameters changed, given as names and values. It goes back to the first page of a table.
func (v *visit) with(pairs ...string) string {
	values := v.URL.Query()
	values.Del("page")
	return linkWith(v.URL.EscapedPath(), values, pairs)
}

// link returns a URL with those of the parameters that have a value.
func link(path string, pairs ...string) string { return linkWith(path, url.Values{}, pairs) }

func linkWith(path string, values url.Values, pairs []string) string {
	for pair := range slices.Chunk(pairs, 2) {
		if values.Del(pair[0]); pair[1] != "" {
			values.Set(pair[0], pair[1])
		}
	}
	return strings.TrimSuffix(path+"?"+values.Encode(), "?")
}

// others returns the parameters that a form with these fields must carry along.
func (v *visit) others(fields ...string) map[string]string {
	kept := map[string]string{}
	for name := range v.URL.Query() {
		if name != "page" && !slices.Contains(fields, name) {
			kept[name] = v.param(name)
		}
	}
	return kept
}

// A heading is that of a column which can be sorted by.
type heading struct {
	Title, URL string
	// Order is ascending, descending or none.
	Order string
}

// sortable takes the sort that a first click asks for. A second reverses it.
func (v *visit) sortable(title, sort string) heading {
	reversed := strings.TrimPrefix("-"+sort, "--")
	h := heading{title, v.with("sort", sort), "none"}
	if now := v.param("sort"); now == sort || now == reversed {
		if h.Order = "ascending"; now[0] == '-' {
			h.Order = "descending"
		}
		if now == sort {
			h.URL = v.with("sort", reversed)
		}
	}
	return h
}

// subjectURL returns the page of a job, a task, a machine or an owner, or "" for what has none.
func subjectURL(kind, name string) string {
	switch {
	case name == "":
		return ""
	case kind == "job" && strings.Contains(name, "/"):
		return (&url.URL{Path: "/jobs/" + name}).EscapedPath()
	case kind == "machine":
		return "/machines/" + url.PathEscape(name)
	case kind == "owner":
		return link("/quota", "owner", name)
	}
	return ""
}
