//go:build linux

package e2e_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// questionsOfTheManual returns each command of docs/queries.md under the question that it answers.
func (r *rig) questionsOfTheManual() map[string]*exec.Cmd {
	page, err := os.ReadFile(filepath.Join(sourceRoot, "docs", "queries.md"))
	r.check(err)
	commands := map[string]*exec.Cmd{}
	for _, match := range regexp.MustCompile(`(?m)^# (.*\?)\n(borgcfg .*)$`).FindAllStringSubmatch(string(page), -1) {
		command := exec.Command("sh", "-c", r.Bin+"/"+match[2])
		command.Env, commands[match[1]] = r.Command("borgcfg").Env, command
	}
	return commands
}

func TestTheManualAnswersTenQuestions(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1", "--attr", "zone=a", "--cpu", "1", "--ram", "128MiB")
	r.startBorglet("m2", "--attr", "zone=b", "--attr", "note=\x1b]0;owned\a")
	const web = `service(name = "web", command = "exec sleep %d", cpu = %g, ram = "512MiB", labels = {"note": "\x1b[2J\u202e"})`
	r.borgcfg("up", r.jobFile(`batch(name = "crunch", command = "exec sleep 3600", cpu = 1, ram = "64MiB", constraints = ['attrs.zone == "a"'])`), "--detach")
	r.awaitRunning("crunch")
	cache := r.jobFile(`service(name = "cache", command = "hold 118 true", cpu = 0.5, ram = "128MiB", constraints = ['attrs.zone == "a"'])`)
	wantText(t, r.borgcfg("up", cache), "To make room, the cell evicted 1 task: 1 of admin/crunch.")
	r.borgcfg("up", "--detach", r.jobFile(web+`
service(name = "huge", command = "true", replicas = 2, cpu = 64)
batch(name = "sweep", command = "exit $((BORG_TASK_INDEX > 0 ? 3 : 0))", replicas = 3, constraints = ['attrs.zone == "b"'])`, 3600, 0.25))
	r.borgcfg("wait", "web", "cache")
	r.awaitEnd("sweep")
	r.borgcfg("up", "--detach", "--yes", r.jobFile(web, 3601, 32.0)) // It fits nowhere, so the old task stays.
	r.borgcfg("pause", "web")
	r.await("usage is sampled", func() bool {
		return r.borgcfg("get", "jobs", "--count", "--where", `used.ram > 116MiB || has(used) && rollout.state == "paused"`) == "2\n"
	})

	const moment = `\d{4}-\d\d-\d\d \d\d:\d\d:\d\d`
	answers := map[string]string{
		"Which production tasks are pending, and why?":            `NAME WHY\n(\w+/huge/[01] 2 tasks of \w+/huge are pending, asking for cpu 64, .*No machine can take one.*\n){2}`,
		"What evicted this task last night?":                      `TIME MACHINE CAUSE CAUSED_BY\n` + moment + ` m1 preempted \w+/cache/0\n`,
		"Which machines in zone a use over 90% of their memory?":  `NAME USED.RAM RAM_FRACTION\nm1 1[12]\d[.\d]*MiB 9\d[.\d]*%\n`,
		"Who changed this job?":                                   `TIME ACTOR KIND CHANGED\n` + moment + ` \w+ submitted -\n` + moment + ` \w+ submitted cpu,command\n`,
		"Which jobs waste the most of what they ask for?":         `NAME REQUESTED.RAM WASTED.RAM WASTED.CPU\n\w+/web 512MiB 5\d\d[.\d]*MiB 0\.\d+\n\w+/cache 128MiB \d[.\d]*MiB [.\d]+\n\w+/crunch 0 - -\n`,
		"Which tasks are about to run out of memory?":             `NAME MACHINE FULL\n\w+/cache/0 m1 9\d[.\d]*%\n`,
		"Do this job's tasks fail in one way, or on one machine?": `EXIT_CODE MACHINE COUNT\n3 m2 2\n`,
		"Which rollouts have not finished?":                       `NAME KIND STATE PRIORITY VERSION AGE ROLLOUT TASKS\n\w+/web service running 120 2 \S+ paused .*\n`,
		"Who has how much of the cell?":                           `OWNER BAND COUNT REQUESTED.CPU REQUESTED.RAM\n\w+ production 2 0.75 640MiB\n`,
		"How much CPU is free in each zone?":                      `ATTRS.ZONE COUNT FREE\nb 1 1.75\na 1 0.5\n`,
	}
	questions := r.questionsOfTheManual()
	if len(questions) != len(answers) {
		t.Fatalf("the page has %d questions", len(questions))
	}
	for question, command := range questions {
		got := regexp.MustCompile(` +`).ReplaceAllString(r.expect(0, command), " ")
		if !regexp.MustCompile(`^` + answers[question] + `$`).MatchString(got) {
			t.Errorf("%s\n%swant\n%s", question, got, answers[question])
		}
	}

	for _, args := range [][]string{{"machines"}, {"machines", "--group-by", "attrs.note"}, {"jobs", "--columns", "labels"}, {"tasks", "--columns", "attrs,'\x1b'"}} {
		if got := r.borgcfg(append([]string{"get"}, args...)...); strings.ContainsAny(got, "\x1b\a\u202e") || !strings.Contains(got, `\x1b`) {
			t.Errorf("get %v prints %q", args, got)
		}
	}
	for _, kind := range []string{"jobs", "tasks", "machines", "events", "allocs", "addresses web", "versions web", "volumes", "secrets", "masters", "users", "teams", "quotas", "pools", "schedulers", "tokens", "unknown"} {
		var total []struct{ Count, Two int }
		r.check(json.Unmarshal([]byte(r.borgcfg(slices.Concat([]string{"get"}, strings.Fields(kind), []string{"--where", "true", "--sum", "two=2", "-o", "json"})...)), &total))
		if empty := slices.Contains([]string{"allocs", "volumes", "secrets", "teams", "pools", "schedulers", "unknown"}, kind); len(total) != 1 || total[0].Two != 2*total[0].Count || total[0].Count == 0 && !empty {
			t.Errorf("%s add up to %v", kind, total)
		}
	}
	wantText(t, r.expect(2, r.Command("borgcfg", "get", "tasks", "--sort", "prority")), "did you mean priority?")
}
