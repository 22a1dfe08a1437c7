//go:build linux

package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"borgcell/cell/client"
)

// TestScripts runs each testdata/*.txtar against a master of its own, which has no machines yet.
// Adding a file there adds a scenario; `go test -run TestScripts/NAME -v ./cmd/e2e` shows one.
//
// A script has testscript's commands, and those in scriptCommands. $EXAMPLES is docs/examples, $MASTER the
// master's address, $SPARE an address on which nothing listens, and $LEDGER the file to which `record WORDS`
// in a task adds a line. `gate NAME` in a task waits until the script has run `open NAME`, and
// `hold MIB COMMAND` takes memory. Each daemon has its folder in $CELL.
func TestScripts(t *testing.T) {
	t.Parallel()
	deadline, _ := t.Deadline()
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, command := range scriptCommands {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated || len(args) < command.leastArgs {
				ts.Fatalf("usage: %s %s", name, command.usage)
			}
			command.run(script{ts, ts.Value(rigKey{}).(*rig)}, args)
		}
	}
	if !deadline.IsZero() {
		deadline = deadline.Add(-10 * time.Second) // Leaves the time to say which line hung.
	}
	testscript.Run(t, testscript.Params{Dir: "testdata", Cmds: commands, Condition: holds, Deadline: deadline, RequireUniqueNames: true, Setup: func(env *testscript.Env) error {
		r := newCell(env.T().(testing.TB))
		env.Values[rigKey{}] = r
		env.Vars = append(env.Vars, r.Env...)
		env.Vars = append(env.Vars, "EXAMPLES="+examplesDir(), "MASTER="+r.Admin.Masters[0], "SPARE="+r.address(masterPorts), "LEDGER="+r.ledgerFile(), "CELL="+r.Dir)
		return nil
	}})
}

var scriptCommands = map[string]struct {
	usage     string
	leastArgs int
	run       func(script, []string)
}{
	"borgcfg":    {"ARG...: run it, and expect success", 1, func(s script, args []string) { s.expect(0, "borgcfg", args) }},
	"exits":      {"STATUS PROGRAM ARG...: run it, and expect that status", 2, script.exits},
	"eventually": {"PATTERN PROGRAM ARG...: run it until its standard output matches", 2, script.eventually},
	"pick":       {"FIELD...: replace JSON on standard output by a line of these fields for each object", 1, script.pick},
	"capture":    {"VARIABLE PATTERN: set it to the first group that matches standard output", 2, script.capture},
	"open":       {"GATE: let on the tasks that wait there", 1, func(s script, args []string) { s.rig.openGate(args[0]) }},
	"start":      {"master|MACHINE FLAG...: restart a daemon, or enrol a machine of 2 cores and 2GiB", 1, script.start},
	"start-for":  {"OWNER MACHINE FLAG...: enrol a machine that runs that owner's tasks, with root or without", 2, script.startFor},
	"user":       {"NAME [ROLE]: add a user, and log them in for the command as", 1, script.user},
	"as":         {"USER: run borgcfg as that user, or admin, from here on", 1, func(s script, args []string) { s.Setenv(client.ConfigVariable, s.rig.configOf(args[0])) }},
	"crash":      {"master|MACHINE: kill -9 that daemon", 1, script.crash},
}

type rigKey struct{}

type script struct {
	*testscript.TestScript
	rig *rig
}

func (s script) run(program string, args []string) (status int) {
	err := s.Exec(program, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	s.Check(err)
	return 0
}

func (s script) expect(want int, program string, args []string) {
	if got := s.run(program, args); got != want {
		s.Fatalf("%s exited with %d, want %d", program, got, want)
	}
}

func (s script) exits(args []string) {
	status, err := strconv.Atoi(args[0])
	s.Check(err)
	s.expect(status, args[1], args[2:])
}

func (s script) compile(pattern string) *regexp.Regexp {
	compiled, err := regexp.Compile("(?m)" + pattern)
	s.Check(err)
	return compiled
}

func (s script) eventually(args []string) {
	pattern := s.compile(args[0])
	if !s.rig.poll(func() bool { return s.run(args[1], args[2:]) == 0 && pattern.MatchString(s.ReadFile("stdout")) }) {
		s.Fatalf("gave up waiting for %s", pattern)
	}
}

func (s script) capture(args []string) {
	match := s.compile(args[1]).FindStringSubmatch(s.ReadFile("stdout"))
	if len(match) < 2 {
		s.Fatalf("no group of %s matches", args[1])
	}
	s.Setenv(args[0], match[1])
}

// pick writes values as JSON, so that a script also pins their types. A field may be a path, such as ports.http.
func (s script) pick(fields []string) {
	text := strings.TrimSpace(s.ReadFile("stdout"))
	if !strings.HasPrefix(text, "[") {
		text = "[" + text + "]"
	}
	var objects []any
	s.Check(json.Unmarshal([]byte(text), &objects))
	out := s.Stdout()
	for _, object := range objects {
		var values []string
		for _, field := range fields {
			value := object
			for key := range strings.SplitSeq(field, ".") {
				parent, _ := value.(map[string]any)
				var found bool
				if value, found = parent[key]; !found {
					s.Fatalf("there is no field %s in %v", field, object)
				}
			}
			encoded, err := json.Marshal(value)
			s.Check(err)
			values = append(values, string(encoded))
		}
		fmt.Fprintln(out, strings.Join(values, " "))
	}
}

func (s script) start(args []string) {
	if args[0] == "master" {
		s.rig.restartMaster(args[1:]...)
	} else {
		s.rig.startBorglet(args[0], args[1:]...)
	}
}

func (s script) startFor(args []string) { s.rig.startBorgletFor(args[0], args[1], args[2:]...) }

func (s script) user(args []string) { s.rig.addUser(args[0], strings.Join(args[1:], "")) }

// holds answers a script's [conditions], other than testscript's own.
func holds(condition string) (bool, error) {
	if condition != "root" {
		return false, fmt.Errorf("there is no condition %q", condition)
	}
	return os.Geteuid() == 0, nil
}

func (s script) crash(args []string) {
	daemon := s.rig.borglets[args[0]]
	if args[0] == "master" {
		daemon = s.rig.Master
	}
	if daemon == nil {
		s.Fatalf("%s was never started", args[0])
	}
	daemon.Kill()
}
