//go:build linux

package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// dashboardQueries returns the dashboard's queries for the cell local.
func (r *rig) dashboardQueries() (queries []string) {
	r.t.Helper()
	text, err := os.ReadFile(r.path("dashboard.json"))
	r.check(err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	r.check(json.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$cell", "local", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	return queries
}

func TestPrometheusScrapesACellAndDiscoversATaskAsTheManualSays(t *testing.T) {
	t.Parallel()
	prometheus, promtool := needs(t, "prometheus"), needs(t, "promtool")
	r := newCell(t)
	r.startBorglet("m1", "--attr", "zone=a")
	r.addUser("ann", "user")
	r.borgcfg("quota", "set", "ann", "--band", "batch", "--cpu", "4")
	r.borgcfg("up", r.jobFile(`
service(name = "web", command = "BORG_PORT_HTTP=$BORG_PORT_METRICS exec webserver", ports = ["admin", "metrics"], labels = {"app.tier": "front"})
service(name = "plain", command = "gate never", ports = ["http"])`))
	r.borgcfg("up", "--detach", r.jobFile(`service(name = "huge", command = "true", cpu = 64)`))

	r.check(os.CopyFS(r.Dir, os.DirFS(filepath.Join(sourceRoot, "docs", "monitoring"))))
	r.expect(0, r.inFolder("sh", "-ec", r.shownIn("monitoring.md", "sh")))
	r.check(os.WriteFile(r.path("prometheus.yml"), []byte("global: {scrape_interval: 500ms, scrape_timeout: 500ms}\n"+r.shownIn("monitoring.md", "yaml")), 0o644))
	address := r.address(1)
	r.spawn(r.inFolder(prometheus, "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address="+address))

	r.expect(0, r.inFolder(promtool, "check", "config", "--lint-fatal", "prometheus.yml"))
	r.expect(0, r.inFolder(promtool, "test", "rules", "alerts_test.yml"))
	fetch := func(path, token string) (int, string) {
		code, body, err := r.get(&http.Transport{TLSClientConfig: r.showing(nil, "")}, "https://"+r.httpAddress()+path, token)
		r.check(err)
		return code, body
	}
	token := r.token("metrics")
	for _, path := range []string{"/metrics", "/metrics/tasks"} {
		check := r.inFolder(promtool, "check", "metrics")
		_, body := fetch(path, token)
		check.Stdin = strings.NewReader(body)
		r.expect(0, check)
	}
	for _, c := range []struct {
		path, token string
		code        int
		part        string
	}{
		{"/targets", "", 401, "token create metrics"},
		{"/metrics/tasks", "", 401, "token create metrics"},
		{"/targets?prot=http", token, 400, "port and owner"},
		{"/targets?port=http", token, 200, `"task":"admin/plain/0"`},
		{"/targets?owner=ann", token, 200, "[]"},
	} {
		if code, body := fetch(c.path, c.token); code != c.code || !strings.Contains(body, c.part) {
			t.Errorf("%s gives %d %s", c.path, code, body)
		}
	}

	awaitAnswer := func(query string) {
		t.Helper()
		r.await("Prometheus has an answer to "+query, func() bool {
			code, body, _ := r.get(&http.Transport{}, "http://"+address+"/api/v1/query?query="+url.QueryEscape(query), "")
			if code == http.StatusBadRequest || code == http.StatusUnprocessableEntity {
				t.Fatalf("%s gives %s", query, body)
			}
			return strings.Contains(body, `"value":`)
		})
	}
	web := r.tasks("web")[0]
	for _, query := range []string{
		fmt.Sprintf(`webserver_visits_total{cell="local", owner="admin", job="admin/web", task="admin/web/0", machine="m1", instance=~".*:%d"}`, web.Ports["metrics"]),
		`count(up == 1) == 2 and count(up) == 2`,
		`borg_tasks{cell="local", job="borgcell", state="running"} == 2`,
		`borg_pending_tasks{band="production"} == 1 and borg_oldest_pending_seconds > 0`,
		`borg_pending_duration_seconds_count{band="production"} == 2`,
		`borg_poll_duration_seconds_count > 0`,
		`borg_events_total{kind="placed"} == 2`,
		`borg_api_calls_total{method="SetQuota", code="OK"} == 1`,
		`borg_quota_granted{owner="ann", band="batch", resource="cpu"} == 4`,
		`borg_used{resource="ram"} > 0`,
	} {
		awaitAnswer(query)
	}
	r.borgcfg("down", "plain") // So that even the panel of causes has something to show.
	for _, query := range r.dashboardQueries() {
		awaitAnswer(query)
	}
}
