//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"borgcell/cell/api"
	"borgcell/cmd/internal/testbed"
)

// filterAllTasks reads fields of each task, so that no job can be passed over whole.
const filterAllTasks = `get tasks --where attempt>1||machine.endsWith("-77") --count`

// In a verb, N stands for the number of the try, from 1, so that each changes something.
var verbs = []string{
	"status", "status standing-0", "why stuck", "top", "usage", "ca", "render small.borg",
	"get jobs", "get jobs standing-0", "get tasks standing-0", "get tasks", "get machines", "get masters", "get events", "get events standing-0",
	"get events --machine faux-0-1", "get addresses standing-0", "get versions standing-0", "get allocs", "get volumes", "get secrets", "get users",
	"get teams", "get quotas", "get pools", "get schedulers", "get tokens", "get unknown",
	filterAllTasks, `get tasks --where band=="production"&&state=="pending" --columns name,why`, "get tasks --group-by owner,state --sum requested.cpu",
	"get tasks --sort -started --limit 10", "get jobs --sort -wasted.ram --limit 10", "get machines --where ram_fraction>90%",
	"logs talker", "exec talker/0 -- true", "cp talker/0:note copy-N", "run --pool real -- true", "wait standing-0",
	"diff small.borg", "diff --drain faux-0-1", "up small.borg --var NAME=small-N --detach", "scale small-N 20", "restart small-N --detach", "down small-N",
	"trigger nightly", "drain faux-0-N --detach", "undrain faux-0-N", "token create machine", "user add user-N", "team add team-N user-N",
	"quota set team-N --band batch --cpu 1", "pool set real --owners admin,team-N", "secret set secret-N --file small.borg", "ui --direct", "backup backup-N",
}

var endpoints = []string{
	"/healthz", "/metrics", "/v1/openapi.json", "/v1/cell", "/v1/status", "/v1/jobs", "/v1/jobs/admin/standing-0", "/v1/jobs/admin/standing-0/tasks",
	"/v1/jobs/admin/stuck/why", "/v1/jobs/admin/standing-0/size", "/v1/machines", "/v1/events", "/v1/series", "/v1/charges", "/v1/quotas", "/v1/tasks/admin/talker/0/logs",
	"/v1/query?kind=tasks&where=attempt>1",
}

var pages = []string{
	"/", "/jobs", "/jobs/admin/standing-0", "/jobs/admin/stuck", "/jobs/admin/talker/0", "/machines", "/machines/faux-0-1", "/quota", "/history",
	"/query?kind=tasks&where=" + url.QueryEscape("attempt > 1"),
}

var probeFiles = map[string]string{
	"small.borg": `service(name = var("NAME", "small"), replicas = 10, command = "true")`,
	"real.borg": `service(name = "talker", pool = "real", command = "seq 100 | tee note; exec sleep 86400")
batch(name = "nightly", pool = "real", command = "true", cron = "0 0 1 1 *")`,
}

// A probe is one thing that a user waits for.
type probe struct {
	name string
	run  func(ctx context.Context, try int) error
}

// An asker is a user of every interface.
type asker struct {
	*observer
	web     *http.Client
	session string
}

func newAsker(ctx context.Context, masters *observer) (a *asker, err error) {
	bed := masters.bed
	a = &asker{observer: masters, web: &http.Client{Transport: &http.Transport{TLSClientConfig: masters.tls.Clone()}}}
	for name, text := range probeFiles {
		err = errors.Join(err, os.WriteFile(filepath.Join(bed.Dir, name), []byte(text), 0o644))
	}
	_, borgletErr := addBorglet(ctx, bed, "real", "--pool", realPool)
	if err = errors.Join(err, borgletErr, submit(ctx, bed.Client, stuckService()), borgcfg(ctx, bed, "up", "real.borg")); err != nil {
		return nil, err
	}
	link, err := bed.Client.CreateLink(ctx, &api.CreateLinkRequest{})
	if err != nil {
		return nil, err
	}
	opened, err := bed.Client.OpenSession(ctx, &api.OpenSessionRequest{Link: link.Secret, Key: rand.Text()})
	a.session = opened.GetSession()
	return a, err
}

func (a *asker) probes() []probe {
	all := []probe{
		{"gRPC: a job's status", func(ctx context.Context, _ int) error {
			stream, err := a.bed.Client.ListJobs(ctx, &api.ListRequest{Name: "standing-0"})
			_, err = testbed.Collect(stream, err, (*api.JobPage).GetJobs)
			return err
		}},
	}
	for _, path := range endpoints {
		all = append(all, a.fetch("GET ", path, http.Header{}))
	}
	all = slices.Concat(all, a.pages())
	for _, line := range verbs {
		all = append(all, a.verb(line))
	}
	return all
}

func (a *asker) verb(line string) probe {
	return probe{"borgcfg " + line, func(ctx context.Context, try int) error {
		return borgcfg(ctx, a.bed, strings.Fields(strings.ReplaceAll(line, "-N", "-"+strconv.Itoa(try+1)))...)
	}}
}

func (a *asker) pages() (all []probe) {
	for _, path := range pages {
		all = append(all, a.fetch("Sigma ", path, http.Header{"Sigma-Session": {a.session}}))
	}
	return all
}

func (a *asker) fetch(prefix, path string, header http.Header) probe {
	return probe{prefix + path, func(ctx context.Context, _ int) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+a.ports[0]+path, nil)
		if err != nil {
			return err
		}
		request.Header = header
		response, err := a.web.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("the master answered %s: %.500s", response.Status, body)
		}
		return err
	}}
}
