//go:build linux

package e2e_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"borgcell/cell/api"
)

func (r *rig) httpAddress() string { return api.ShiftPort(r.Admin.Masters[0], 1) }

// shownIn returns a page's first block of code in a language, pointed at the test's master.
func (r *rig) shownIn(page, language string) string {
	r.t.Helper()
	text, err := os.ReadFile(filepath.Join(sourceRoot, "docs", page))
	r.check(err)
	block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(text)
	if block == nil {
		r.t.Fatalf("%s shows no %s", page, language)
	}
	return strings.ReplaceAll(string(block[1]), "localhost:7701", r.httpAddress())
}

// inFolder runs in the test's folder and environment.
func (r *rig) inFolder(program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...)
	command.Dir, command.Env = r.Dir, r.Env
	return command
}

func TestTheCurlCommandsOfTheManualWork(t *testing.T) {
	t.Parallel()
	needs(t, "curl")
	r := newCell(t)
	r.startBorglet("m1")
	// A task is running a moment before it has written anything.
	script := strings.Replace(r.shownIn("api.md", "sh"), "borgcfg wait hello\n", "borgcfg wait hello\nuntil borgcfg logs hello/1 | grep -q from; do sleep 0.05; done\n", 1)
	wantText(t, r.expect(0, r.inFolder("bash", "-eo", "pipefail", "-c", script)),
		`"action":"CREATE"`, `"before":1,"after":2`, "{\"jobs\":[\n{\"name\":\"admin/hello\"", "\n{\"name\":\"admin/hello\",\"kind\":\"service\",\"state\":\"running\"",
		`{"name":"admin/hello/1","state":"running"`, `"values":["running",2]`, "\nhello from 1\n", `"stdout":"aGkK"`, `"end":{"code":0`, `{"jobs":["admin/hello"]}`)
}

func TestHTTPStreamsAsItGoesAndShowsWhatBorgcfgDoes(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	token, transport := r.token("api"), &http.Transport{TLSClientConfig: r.showing(nil, "")}
	defer transport.CloseIdleConnections()
	send := func(verb, route, body string, status int) *bufio.Reader {
		t.Helper()
		request, err := http.NewRequestWithContext(r.ctx, verb, "https://"+r.httpAddress()+"/v1/"+route, strings.NewReader(body))
		r.check(err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := transport.RoundTrip(request)
		r.check(err)
		t.Cleanup(func() { response.Body.Close() })
		reader := bufio.NewReader(response.Body)
		if response.StatusCode != status {
			line, _ := reader.ReadString('\n')
			t.Fatalf("%s %s gives %s: %s", verb, route, response.Status, line)
		}
		return reader
	}
	wantLine := func(from *bufio.Reader, part string) {
		t.Helper()
		line, err := from.ReadString('\n')
		r.check(err)
		wantText(t, line, part)
	}
	const job = `{"jobs": [{"kind": "SERVICE", "name": "talk", "shell": "echo one; gate on; echo %s; gate never"}]}`
	send("POST", "jobs", fmt.Sprintf(job, "two"), 200)
	log := send("GET", "jobs/admin/talk/logs?follow=true", "", 200)
	wantLine(log, "one")
	r.openGate("on")
	wantLine(log, "two")
	r.borgcfg("wait", "talk")
	wantLine(send("POST", "jobs", fmt.Sprintf(job, "three"), 409), "allow_disruption=true")

	var shown []map[string]any
	var served map[string]any
	r.check(json.Unmarshal([]byte(r.borgcfg("get", "tasks", "talk", "-o", "json")), &shown))
	r.check(json.NewDecoder(send("GET", "tasks/admin/talk/0", "", 200)).Decode(&served))
	served["used"] = shown[0]["used"] // Only a query has it.
	if difference := cmp.Diff(shown[0], served); difference != "" {
		t.Error(difference)
	}

	session := send("POST", "exec", `{"start": {"task": "talk", "argv": ["cat"]}} {"stdin": "aGkK", "close_stdin": true}`, 200)
	for _, part := range []string{`"end":null`, `"stdout":"aGkK"`, `"end":{"code":0`} {
		wantLine(session, part)
	}
	wantLine(send("POST", "exec", `{"start": {"tsak": "talk"}}`, 400), "tsak")

	data := bytes.Repeat([]byte("x"), 3000)
	digest, half := fmt.Sprintf("%x", sha256.Sum256(data)), base64.StdEncoding.EncodeToString(data[:1500])
	wantLine(send("GET", "packages/missing?digests="+digest, "", 200), digest)
	send("POST", "packages", fmt.Sprintf(`{"digest": %q, "data": %q}`+"\n"+`{"data": %[2]q}`, digest, half), 200)
	wantLine(send("GET", "packages/missing?digests="+digest, "", 200), `{"digests":[]}`)
}
