package jobfile

import (
	"fmt"
	"slices"
	"testing"

	"borgcell/cell"
)

func TestProblemsWithChecksAndSidecars(t *testing.T) {
	for fields, want := range map[string]string{
		`health = "/healthz"`:                                                        `health: expected http_check(), tcp_check() or command_check()`,
		`health = http_check`:                                                        `health: …call it`,
		`health = tcp_check()`:                                                       `health: the job has several ports`,
		`health = tcp_check(8080)`:                                                   `health: port: "8080" is not the name of one of the job's ports`,
		`health = tcp_check(port("a"))`:                                              `health: …without port()`,
		`health = tcp_check("a", path = "/")`:                                        `health: "path": tcp_check() has no such field`,
		`health = tcp_check("a", intervall = "1s")`:                                  `health: …did you mean interval?`,
		`health = tcp_check("a", initial_delay = "1s")`:                              `health: …did you mean start_within?`,
		`health = tcp_check("a", port = "b")`:                                        `health: "port": is given twice`,
		`health = tcp_check("a", timeout = 5)`:                                       `health: "timeout": `,
		`health = tcp_check("a", interval = "1ms")`:                                  `health: interval: must be from 10ms`,
		`health = tcp_check("a", failures = 0)`:                                      `health: failures: must be from 1`,
		`health = http_check("a", "/")`:                                              "health: in http_check(), only port can go without its keyword",
		`health = http_check("a", path = "http://other/")`:                           `health: path: …is not a path`,
		`health = http_check("a", path = "@other/")`:                                 `health: path: …is not a path`,
		`health = http_check("a", headers = {"X": "a\nb"})`:                          `health: headers: …not a valid header`,
		`health = http_check("a", statuses = [20])`:                                  `health: statuses: 20 is not`,
		`health = command_check()`:                                                   `health: command: expected a string to run in sh`,
		`health = command_check(["x", port("c")])`:                                   `health: command: port("c") is not one of the job's ports`,
		`sidecars = sidecar("s", command = "x")`:                                     `sidecars: expected a list`,
		`sidecars = ["x"]`:                                                           `sidecars: expected sidecar()`,
		`sidecars = [sidecar(command = "x")]`:                                        `sidecars: a sidecar needs a name`,
		`sidecars = [sidecar("../s", command = "x")]`:                                `sidecars: …"../s"`,
		`sidecars = [sidecar("s")]`:                                                  `sidecars: s: command: expected`,
		`sidecars = [sidecar("s", command = "x")] * 2`:                               `sidecars: two are called "s"`,
		`sidecars = [sidecar("s", command = "x", cpu = 1)]`:                          `sidecars: "cpu": sidecar() has no such field`,
		`sidecars = [sidecar("s", command = "x", stdin = "logs")]`:                   `sidecars: s: stdin: "logs" is not`,
		`sidecars = [sidecar("s", command = "x", env = {"BORG_X": "1"})]`:            `sidecars: s: env: …reserved`,
		`sidecars = [sidecar("s", command = "x", ready = tcp_check("a", passes=2))]`: `sidecars: s: ready: this check is waited for once`,
	} {
		t.Run(fields, func(t *testing.T) {
			_, err := read(`service(name = "web", command = "x", ports = ["a", "b"], `+fields+")", nil)
			expectProblems(t, err, "a.borg:1: job web: "+want)
		})
	}
}

func TestChecksAndSidecarsAreComparedAsTheyAreWritten(t *testing.T) {
	spec := func(fields string) *cell.JobSpec {
		file, err := read(`service(name = "web", command = "x", ports = ["a"], `+fields+")", nil)
		if err != nil {
			t.Fatal(err)
		}
		return file.Spec.Jobs[0].WithDefaults("ann")
	}
	var got []string
	for _, d := range Compare(
		spec(`health = http_check(interval = "2s"), sidecars = [sidecar("s", command = "x")]`),
		spec(`health = http_check("a", path = "/up", restart_after = "never"), sidecars = [sidecar("s", command = "x", stdin = "both", ready = tcp_check())]`),
	) {
		got = append(got, fmt.Sprint(d.Name, ": ", d.Before.Value, " > ", d.After.Value))
	}
	want := []string{
		`health: http_check() > http_check(port = "a", path = "/up", restart_after = "never")`,
		`sidecars["s.ready"]:  > tcp_check()`,
		`sidecars["s.stdin"]:  > "both"`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
