package jobfile

import (
	"strings"
	"testing"

	"borgcell/cell"
)

func endpoint(index uint32, host string, names ...string) *cell.Endpoint {
	e := &cell.Endpoint{Index: index, Host: host}
	for i, name := range names {
		e.Ports = append(e.Ports, &cell.Endpoint_NamedPort{Name: name, Number: 80 + uint32(i)})
	}
	return e
}

func TestTemplatesRender(t *testing.T) {
	jobs := map[string]cell.Endpoints{
		"ann/web":  {endpoint(0, "192.0.2.1", "http", "admin"), endpoint(2, "2001:db8::2", "http")},
		"bob/gang": {endpoint(0, "a.test"), endpoint(1, "b.test")},
		"ann/huge": make(cell.Endpoints, cell.MaxListed),
	}
	for i := range jobs["ann/huge"] {
		jobs["ann/huge"][i] = endpoint(uint32(i), "a.test")
	}
	for text, want := range map[string]string{
		`addresses("web")`: "192.0.2.1:80\n[2001:db8::2]:80\n",
		`addresses("web", port = "admin", each = "{index} {host} {port}")`:              "0 192.0.2.1 81",
		`"[%s]" % addresses("web", each = '{"at": "{address}"}', between = ",")`:        `[{"at": "192.0.2.1:80"},{"at": "[2001:db8::2]:80"}]`,
		`"a @ b @".replace("@", addresses("bob/gang", each = "{host}{{host}}${X:-1}"))`: "a a.test{host}${X:-1}b.test{host}${X:-1} b a.test{host}${X:-1}b.test{host}${X:-1}",
		`port("http") + addresses("none", empty = " {host} ") + index()`:                "BORG_PORT_HTTP {host} BORG_TASK_INDEX",
		`addresses("bob/gang", empty = "-")`:                                            "-no healthy task of bob/gang has a port",
		`addresses("web", port = "ssh")`:                                                `no healthy task of ann/web has a port named "ssh"`,
		`addresses("huge", each = "x" * 1000)`:                                          "it would be over the limit of 4MiB",
	} {
		spec := mustRead(t, `service(name = "p", command = "x", ports = ["http"], templates = {"f": `+text+`})`, nil).Jobs[0]
		rendering, err := spec.Templates[0].Render("ann", jobs, func(text string) string { return cell.Expand(text, func(name string) string { return name }) })
		got := rendering.Text + rendering.Warning
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}

func TestTemplatesAreCheckedWithTheFile(t *testing.T) {
	for fields, want := range map[string]string{
		`templates = {"../f": "x"}`:                                                    "is not a path inside the task's folder",
		`templates = {"f": "x"}, files = {"f/g": "y"}`:                                 `"f" collides with "f/g"`,
		`templates = {"f": "x", "f/g": "y"}`:                                           `"f/g" collides with "f"`,
		`templates = {"f": 1}`:                                                         "expected a string, or template(), not 1",
		`templates = {"f": template("x", signal = "KILL")}`:                            `the signal "KILL" is not one of HUP, `,
		`templates = {"f": template("x", sginal = "HUP")}`:                             "did you mean signal?",
		`templates = {"f": template("x", signal = "sighup", command = "y")}`:           "by a signal or by a command, not by both",
		`templates = {"f": template(signal = "HUP")}`:                                  `"f" has no text`,
		`templates = {"f": template("x", command = ["y", port("z")])}`:                 `port("z") is not one of the job's ports`,
		`templates = {"f": addresses("Web")}`:                                          `such as "web"`,
		`templates = {"f": addresses("web/1")}`:                                        "is a task: name its job",
		`templates = {"f": addresses("web", port = "htp")}`:                            `web has no port "htp", only: http`,
		`templates = {"f": addresses("p")}`:                                            "p has no ports",
		`templates = {"f": addresses("web", each = "{machine}")}`:                      "{machine} is not one of {address}, {host}, {port}, {index}: write {{machine}} to",
		`templates = {"f": addresses("web", each = index())}`:                          "do not work inside it",
		`templates = {"f": addresses("web").upper()}`:                                  "holds a NUL character",
		`templates = {"f": addresses("web") * 33}`:                                     "more than 32 times",
		`env = {"A": addresses("web")}`:                                                "addresses() works only in templates",
		`files = {"f": addresses("web")}`:                                              "addresses() works only in templates",
		`stop_delay = "1h"`:                                                            "stop_delay: must be from 0s to 15m",
		`templates = {str(i): "x" for i in range(17)}`:                                 "over the limit of 16",
		`templates = {"f": addresses("web", each = "x" * 4000, between = "y" * 4000)}`: "must not be over 4096 bytes",
	} {
		_, err := read("service(name = \"web\", command = \"x\", ports = [\"http\"])\nservice(name = \"p\", command = \"x\", "+fields+")", nil)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "a.borg:2: ") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gives %v, want one problem with %q", fields, err, want)
		}
	}
}
