//go:build linux

package e2e_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"borgcell/cell"
	"borgcell/cell/api"
)

func TestTopAndMetricsShowWhatTasksUse(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	wantText(t, r.borgcfg("top"), "No running task")
	r.borgcfg("up", r.jobFile(`
service(name = "big", command = "hold 64 true")
service(name = "busy", command = "exec nice sh -c 'while :; do :; done'")`))

	about, err := r.Client.Describe(r.ctx, &api.DescribeRequest{})
	r.check(err)
	gauge := func(name, task string) float64 {
		_, body, err := r.get(&http.Transport{TLSClientConfig: r.showing(r.Admin, "")}, "https://"+about.Masters[0].HttpAddress+"/metrics/tasks", "")
		r.check(err)
		match := regexp.MustCompile(fmt.Sprintf(`(?m)^%s\{machine="m1",task=%q\} (\S+)$`, name, task)).FindStringSubmatch(body)
		if match == nil {
			return 0
		}
		value, err := strconv.ParseFloat(match[1], 64)
		r.check(err)
		return value
	}
	var bytes, cores float64
	r.await("the metrics show both", func() bool {
		bytes, cores = gauge("borg_task_memory_bytes", "admin/big/0"), gauge("borg_task_cpu_cores", "admin/busy/0")
		return bytes >= float64(64*cell.MiB) && cores > gauge("borg_task_cpu_cores", "admin/big/0")
	})
	if bytes > float64(128*cell.MiB) || cores > 1.5 {
		t.Errorf("a buffer of 64MiB counts as %v bytes, and one thread as %v cores", bytes, cores)
	}

	for by, first := range map[string]string{"cpu": "busy", "ram": "big"} {
		want := regexp.MustCompile(`\ANAME .*\nadmin/` + first + `/0 +m1 +120 .*\nTOTAL .* 0\.2 .* 512MiB\nThe total includes 1 more`)
		var got string
		if !r.poll(func() bool { got = r.borgcfg("top", "--sort", by, "--limit", "1"); return want.MatchString(got) }) {
			t.Errorf("top by %s does not match %s:\n%s", by, want, got)
		}
	}
	if got := r.borgcfg("top", "big", "-o", "json"); !strings.Contains(got, `"admin/big/0"`) || strings.Contains(got, "busy") {
		t.Errorf("top of one job shows:\n%s", got)
	}
	wantText(t, r.borgcfg("__complete", "top", "b"), "big\nbusy\n")
}
