package sigma

import (
	"bytes"
	"context"
	"html/template"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
)

const pagePatience = 15 * time.Second

// A visit is one request for a page.
type visit struct {
	*http.Request
	params url.Values
	ctx    context.Context
	master api.MasterClient
	// zone is the browser's.
	zone  *time.Location
	calls sync.WaitGroup
}

// A page is the name of a template, and what it shows.
type page struct {
	Template, Title string
	// Tab is the path of the entry in the navigation bar that it belongs under.
	Tab     string
	Content any
	// Still is set if the browser is not to refresh it.
	Still bool
}

// A pageFunc starts the loading of a page's parts, which are complete before it is rendered.
type pageFunc func(*visit) (page, error)

// A part of a page is loaded beside the others, and may fail without them.
type part[T any] struct {
	Value T
	Err   error
	done  chan struct{}
}

func load[T any](v *visit, get func() (T, error)) *part[T] {
	p := &part[T]{done: make(chan struct{})}
	v.calls.Go(func() {
		defer close(p.done)
		p.Value, p.Err = get()
	})
	return p
}

func (p *part[T]) await() (T, error) {
	<-p.done
	return p.Value, p.Err
}

func (s server) page(show pageFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(sessionHeader) == "" {
			serveShell(w, http.StatusOK, "")
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), pagePatience)
		defer cancel()
		master, _, err := s.connect(r.WithContext(ctx))
		if err != nil {
			refuse(w, err)
			return
		}
		v := &visit{Request: r, params: r.URL.Query(), ctx: ctx, master: master, zone: time.UTC}
		if zone, err := time.LoadLocation(r.Header.Get(zoneHeader)); err == nil {
			v.zone = zone
		}
		caller := load(v, func() (*api.DescribeReply, error) { return master.Describe(ctx, &api.DescribeRequest{}) })
		shown, err := show(v)
		if v.calls.Wait(); caller.Err != nil {
			refuse(w, caller.Err)
			return
		}
		if err != nil {
			shown = page{Template: "error", Title: http.StatusText(httpStatusOf(err)), Tab: shown.Tab, Content: err}
		}
		v.render(w, httpStatusOf(err), shown, caller.Value)
	}
}

func (s server) serveUnknown(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Header.Get(sessionHeader) != "":
		s.page(func(*visit) (page, error) {
			return page{}, status.Errorf(codes.NotFound, "Sigma has no page %s", r.URL.Path)
		})(w, r)
	case r.Header.Get("Sec-Fetch-Mode") == "navigate":
		serveShell(w, http.StatusNotFound, "")
	default:
		http.NotFound(w, r)
	}
}

// templates is never executed, so that each visit can have a copy with its own URL and time zone.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(formats).Funcs(new(visit).funcs()).ParseFS(files, "templates/*.html"))
})

var shell = sync.OnceValue(func() *template.Template { return template.Must(templates().Clone()).Lookup("shell") })

func serveShell(w http.ResponseWriter, code int, login string) {
	var html bytes.Buffer
	err := shell().Execute(&html, login)
	send(w, code, &html, err)
}

func (v *visit) render(w http.ResponseWriter, code int, shown page, caller *api.DescribeReply) {
	var html bytes.Buffer
	own := template.Must(templates().Clone()).Funcs(v.funcs())
	layout := struct {
		page
		Caller *api.DescribeReply
	}{shown, caller}
	_, err := own.AddParseTree("content", own.Lookup(shown.Template).Tree)
	if err == nil {
		err = own.ExecuteTemplate(&html, "layout", layout)
	}
	send(w, code, &html, err)
}

// send spells out control characters, wherever they are: templates escape only markup.
func send(w http.ResponseWriter, code int, html *bytes.Buffer, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	var printable strings.Builder
	for line := range strings.SplitSeq(html.String(), "\n") {
		if line = strings.TrimLeft(line, " "); line != "" {
			printable.WriteString(cell.Printable(line) + "\n")
		}
	}
	_, _ = io.WriteString(w, printable.String()) // Only the browser can have gone.
}
