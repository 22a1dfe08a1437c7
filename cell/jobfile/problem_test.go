package jobfile

import (
	"errors"
	"strings"
	"testing"
	"time"
)

var templates = map[string]string{
	"lib.star": `def web(name, ram = "1G", cpu = 1):
    service(
        name = name,
        ram = ram,
        command = "x",
        cpu = cpu - 1 if name == "zero" else cpu,
        grace = "soon" if name == "late" else "1s",
    )
def crash():
    return 1 // 0
`,
	"one.star":   `load("two.star", "b")`,
	"two.star":   `load("one.star", "a")`,
	"latin.star": "a = 1\nb = 'caf\xe9'",
}

// Each line of want is one problem: its start, and after "…" something later in it.
var invalidFiles = []struct{ name, text, want string }{
	{"everything at once", `servce(
    name = "My Web",
    comand = "x",
    memory = "1G",
    ram = 512,
    constraints = [
        "ok",
        "bad",
    ],
    retries = 2,
    env = {"A": 1.5,
           "BORG_X": ""},
    spread = "zone",
    wealth_of = 1,
)`, `a.borg:1: undefined: servce: did you mean service?
a.borg:2: name: …"my-web"
a.borg:3: comand: no such field: did you mean command?
a.borg:4: memory: no such field: did you mean ram?
a.borg:5: ram: …did you mean "512MiB"?
a.borg:8: constraints: not CEL
a.borg:10: retries: only batch() has this field
a.borg:11: env: "A": expected a string, not 1.5
a.borg:12: env: "BORG_X" is reserved
a.borg:13: spread: expected a list: write ["zone"]
a.borg:14: wealth_of: no such field`},
	{"no rollout", `service(name = "a", command = "x", update = {"batch": 1})`, "a.borg:1: job a: update: expected rollout()"},
	{"portions", `service(name = "a", command = "x", max_unavailable = "120%")`, "a.borg:1: job a: max_unavailable: 120% is more than all"},
	{"no way forward", `service(name = "a", command = "x", max_unavailable = 0, update = rollout(surge = 0))`, "a.borg:1: job a: update: …no task could ever be replaced"},
	{"deadline too near", `service(name = "a", command = "x", update = rollout(deadline = "5s"))`, "a.borg:1: job a: update: …could never be met"},
	{"no canaries", `service(name = "a", command = "x", update = rollout(promote_after = "1m"))`, "a.borg:1: job a: update: promote_after needs canaries"},
	{"no such task", `batch(name = "a", command = "x", overrides = {1: override("y")})`, "a.borg:1: job a: overrides: …there is no task 1"},
	{"bad override", `batch(name = "a", command = "x", overrides = {0: override(files = {"../a": ""})})`, "a.borg:1: job a: overrides: task 0: files: …is not a path inside"},
	{"missing fields", "\nbatch()", "a.borg:2: name: a job needs\na.borg:2: command: a job needs"},
	{"no keyword", `batch("a", command = "x")`, "a.borg:1: name: every field needs its keyword"},
	{"twice through a dict", `batch(name = "a", command = "x", **{"command": "y"})`, "a.borg:1: job a: command: is given twice"},
	{"zero", `batch(name = "a", command = "x", cpu = 0, ram = "0G", disk = 0)`, "a.borg:1: job a: cpu: must be more\na.borg:1: job a: ram: must be more"},
	{"numbers", `batch(name = "a", command = "x", replicas = -1, retries = 1 << 70, max_per_machine = 1.5, cpu = True)`,
		"a.borg:1: …negative\na.borg:1: …too large\na.borg:1: …whole number\na.borg:1: …not True"},
	{"unknown port", "batch(name = 'a', command = [\n'x',\nport('http')])", `a.borg:3: job a: command: port("http") is not one`},
	{"duplicate", "batch(name = 'a', command = 'x')\nservice(name = 'a', command = 'x')", "a.borg:2: job a: name: …already defined at a.borg:1"},
	{"loop", "for i in range(50):\n  batch(name = 'j%d' % i, command = 'x', ram = 1)", "a.borg:2: job j0: ram:"},
	{"problems before a crash", "batch(name = 'A', command = 'x')\nfail('no')", "a.borg:1: name:\na.borg:2: fail: no"},
	{"missing files", "batch(name = 'a', command = read('gone.sh'),\n packages = ['gone'])", "a.borg:1: cannot read gone.sh\na.borg:2: job a: packages: cannot pack gone"},
	{"missing variables", "batch(name = var('A'),\n command = var('B'))", "a.borg:1: …--var A=\na.borg:2: …--var B="},
	{"defaults", "defaults(cell = 'a', ownr = 'b')\ndefaults(cell = 'b')", "a.borg:1: …did you mean owner?\na.borg:2: …already \"a\""},
	{"alloc set", "alloc_set(name = 'a',\n command = 'x',\n gang = True)", "a.borg:2: job a: command: alloc_set() runs nothing\na.borg:3: job a: gang: only batch()"},
	{"in an alloc", "batch(name = 'a', command = 'x', alloc = 'b',\n pool = 'c',\n gang = 1)", "a.borg:2: job a: pool: …on the alloc set \"b\"\na.borg:3: job a: gang: expected True or False"},
	{"empty", "# nothing", "a.borg: the file defines no jobs"},

	{"argument of a template", "load('lib.star', 'web')\nweb('a',\n  ram = 'lots')", "a.borg:3: job a: ram:"},
	{"inside a template", "load('lib.star', 'web')\nweb('zero')\nweb('late')", "lib.star:6: …(called from a.borg:2)\nlib.star:7: …(called from a.borg:3)"},
	{"crash in a template", "load('lib.star', 'crash')\ncrash()", "lib.star:10: …by zero (called from a.borg:2)"},
	{"cycle", "load('one.star', 'a')", "two.star:1: …one.star -> two.star -> one.star"},
	{"missing template", "\nload('gone.star', 'a')", "a.borg:2: cannot load gone.star"},
	{"template that is not UTF-8", "load('latin.star', 'a')", "latin.star:2: the byte 0xE9"},

	{"unknown names", "x = true\ny = prot('a')", "a.borg:1: …did you mean True?\na.borg:2: …did you mean port?"},
	{"missing comma", "batch(name = 'a'\n command = 'x')", "a.borg:2: …comma"},
	{"curly quotes", "\nbatch(name = “a”)", "a.borg:2: …curly quote"},
	{"one curly quote", "batch(name = \"a”,\n)", "a.borg:1: …curly quote"},
	{"curly quotes in CEL", `batch(name = "a", command = "x", constraints = ["“bad”"])`, "a.borg:1: …curly quote"},
	{"no-break space", "batch(\u00a0)", "a.borg:1: …no-break space"},
	{"zero-width space", "\u200bbatch()", "a.borg:1: …invisible"},
	{"UTF-16 with no mark", "b\x00a\x00", "a.borg:1: …UTF-16"},
	{"backslash", `x = "\$HOME"`, "a.borg:1: …raw string"},
	{"power", `x = "x" * 2**31`, "a.borg:1: …no powers"},
	{"f-string", `batch(name = f"a")`, "a.borg:1: …no f-strings"},

	{"JSON syntax", "{\"jobs\": [\n\n}", "a.borg:3: this is not valid JSON"},
	{"JSON members", `{"cel": "a", "jobs": [{
		"kind": "BATCH", "name": "a",
		"command": "x",
		"replicas": "many",
		"resources": {"cpu_millis": -1},
		"constraints": ["ok",
			"bad"],
		"maxPerMachine": 1,
		"max_per_machine": 2},
		7, {}]}`, `a.borg:1: cel: no such field
a.borg:3: job a: command: no such field: did you mean shell or argv?
a.borg:4: job a: replicas: invalid value
a.borg:5: job a: cpu: must not be negative
a.borg:7: job a: constraints: not CEL
a.borg:9: job a: max_per_machine: is given twice
a.borg:10: jobs: expected a job
a.borg:10: kind:
a.borg:10: name:
a.borg:10: command:`},
}

func expectProblems(t *testing.T, err error, want string) {
	t.Helper()
	problems, _ := errors.AsType[Problems](err)
	lines := strings.Split(want, "\n")
	if len(problems) != len(lines) {
		t.Fatalf("got:\n%v\nwant:\n%s", err, want)
	}
	for i, line := range lines {
		start, later, _ := strings.Cut(line, "…")
		if got := problems[i].String(); !strings.HasPrefix(got, start) || !strings.Contains(got, later) {
			t.Errorf("got  %s\nwant %s", got, line)
		}
	}
}

func TestEveryProblemHasItsFileAndLine(t *testing.T) {
	inFolder(t, templates)
	for _, c := range invalidFiles {
		t.Run(c.name, func(t *testing.T) {
			_, err := read(c.text, nil)
			expectProblems(t, err, c.want)
		})
	}
}

func TestAVariableThatNothingReadsIsAProblem(t *testing.T) {
	_, err := read(`batch(name = "a", command = var("COMMAND", "x"))`, map[string]string{"COMAND": "y"})
	expectProblems(t, err, "a.borg: nothing reads --var COMAND: did you mean COMMAND?")
}

func TestRunawayFilesMeetALimit(t *testing.T) {
	for want, text := range map[string]string{
		"a.borg:1: …steps":                "[0 for i in range(1 << 40) if False]",
		"a.borg:2: …limit of 10000 jobs":  "for i in range(1 << 40):\n  batch(name = 'j%d' % i, command = 'x')",
		"a.borg: …limit of 32MiB":         strings.Repeat("#", 33<<20),
		"a.borg: …operations in a row":    "x = 1" + strings.Repeat("+1", 2*maxDepth),
		"a.borg: …together, over the lim": "for i in range(13):\n  batch(name = 'j%d' % i, command = 'x', files = {'a': 'x' * 1000000})",
	} {
		_, err := Read("a.borg", strings.NewReader(text), Options{budget: &budget{maxMemory, time.Hour}})
		expectProblems(t, err, want)
	}
}
