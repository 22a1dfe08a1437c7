package jobfile

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	textunicode "golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"

	"borgcell/cell"
	"borgcell/cell/api"
)

func checkCEL(expr string) error {
	if strings.Contains(expr, "bad") {
		return errors.New("not CEL")
	}
	return nil
}

// inFolder makes a folder of those files the current one.
func inFolder(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func read(text string, vars map[string]string) (*File, error) {
	return Read("a.borg", strings.NewReader(text), Options{Vars: vars, CheckCEL: checkCEL})
}

func mustRead(t *testing.T, text string, vars map[string]string) *api.JobFile {
	t.Helper()
	file, err := read(text, vars)
	if err != nil {
		t.Fatal(err)
	}
	return file.Spec
}

func expectJobs(t *testing.T, got *api.JobFile, wantText string) {
	t.Helper()
	want := &api.JobFile{}
	if err := prototext.Unmarshal([]byte(wantText), want); err != nil {
		t.Fatal(err)
	}
	expectSame(t, got, want)
}

func expectSame(t *testing.T, got, want *api.JobFile) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

const everyField = `defaults(cell = "prod", owner = "ann")
service(
    name = "web", owner = "bob", labels = {"tier": 1}, replicas = 3,
    command = ["serve", "--listen=:" + port("http"), index(), 8],
    env = {"ÉTÉ": "☀"}, cpu = 0.5, ram = "1G", disk = "2 gib",
    ports = {"http": None, "pg": 5432}, priority = "monitoring",
    constraints = ["ok"], prefer = {"ok": -10}, spread = ("zone",), max_per_machine = 1,
    files = {"a/b": "text"}, grace = "1m30s", backoff = "2s",
)
batch(name = "crunch", retries = 2, ram = None, command = """
	one \
	two
	three""")
alloc_set(name = "room", replicas = 2, gpu = 2, pool = "ml", reclaim = False)
batch(name = "inside", command = "x", alloc = "room", gpu = 0.25, time_limit = "1h")
batch(name = "ranks", command = "x", gang = True, reclaim = True)
`

func TestEveryFieldReachesTheSpec(t *testing.T) {
	expectJobs(t, mustRead(t, everyField, nil), `cell: "prod"
		jobs {
			kind: SERVICE name: "web" owner: "bob" labels {key: "tier" value: "1"} replicas: 3
			argv: ["serve", "--listen=:\0BORG_PORT_HTTP\0", "\0BORG_TASK_INDEX\0", "8"]
			env {key: "ÉTÉ" value: "☀"} resources {cpu_millis: 500 ram_bytes: 1073741824 disk_bytes: 2147483648}
			ports {name: "http"} ports {name: "pg" number: 5432} priority: 360
			constraints: "ok" prefer {key: "ok" value: -10} spread: "zone" max_per_machine: 1
			files {key: "a/b" value: "text"} grace {seconds: 90} backoff {seconds: 2}
		}
		jobs {kind: BATCH name: "crunch" owner: "ann" retries: 2 shell: "\n\tone \ttwo\n\tthree"}
		jobs {kind: ALLOC_SET name: "room" owner: "ann" replicas: 2 resources {gpu_millis: 2000} pool: "ml" no_reclaim: true}
		jobs {kind: BATCH name: "inside" owner: "ann" shell: "x" alloc: "room" resources {gpu_millis: 250} time_limit {seconds: 3600}}
		jobs {kind: BATCH name: "ranks" owner: "ann" shell: "x" gang: true}`)
}

func TestEveryMemberOfASpecHasAField(t *testing.T) {
	members := (&cell.JobSpec{}).ProtoReflect().Descriptor().Fields()
	for i := range members.Len() {
		name := string(members.Get(i).Name())
		if name != "kind" && !slices.ContainsFunc(fields, func(f field) bool { return slices.Contains(f.members(), name) }) {
			t.Errorf("no entry of fields holds %s", name)
		}
	}
}

func TestTheReferenceHasEveryField(t *testing.T) {
	reference, err := os.ReadFile("../../docs/job-files.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range fields {
		if !bytes.Contains(reference, []byte("\n| `"+f.name+"` |")) {
			t.Errorf("docs/job-files.md has no row for %s", f.name)
		}
	}
}

func TestRenderedJSONIsTheSameJobs(t *testing.T) {
	want := mustRead(t, everyField, nil)
	rendered, err := Render(want)
	if err != nil {
		t.Fatal(err)
	}
	expectSame(t, mustRead(t, string(rendered), nil), want)
}

func TestTheShellGetsAScriptAsTyped(t *testing.T) {
	const script = `echo ${VAR:-x} $(date +%s) %{http_code} {{.Name}} "a 'b'" \$HOME \n`
	if got := mustRead(t, `batch(name = "a", command = r"""`+script+`""")`, nil).Jobs[0].Shell; got != script {
		t.Errorf("got %s", got)
	}
}

func TestAFileIsTheSameJobHoweverItWasSaved(t *testing.T) {
	utf16 := func(order textunicode.Endianness) func(string) string {
		return func(text string) string {
			encoded, _ := textunicode.UTF16(order, textunicode.UseBOM).NewEncoder().String(text)
			return encoded
		}
	}
	crlf := func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }
	const script = "echo é\necho b\n"
	const source = everyField + "if True:\n    batch(name = 'b', command = read('run.sh'))\n"
	inFolder(t, map[string]string{"run.sh": script})
	want := mustRead(t, source, nil)
	rendered, err := Render(want)
	if err != nil {
		t.Fatal(err)
	}
	for name, save := range map[string]func(string) string{
		"byte-order mark":  func(text string) string { return "\ufeff" + text },
		"UTF-16LE":         utf16(textunicode.LittleEndian),
		"UTF-16BE":         utf16(textunicode.BigEndian),
		"CRLF":             crlf,
		"CR":               func(text string) string { return strings.ReplaceAll(text, "\n", "\r") },
		"UTF-16 with CRLF": func(text string) string { return utf16(textunicode.LittleEndian)(crlf(text)) },
		"tabs":             func(text string) string { return strings.ReplaceAll(text, "    ", "\t") },
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, map[string]string{"run.sh": save(script)})
			expectSame(t, mustRead(t, save(source), nil), want)
			expectSame(t, mustRead(t, save(string(rendered)), nil), want)
		})
	}
}

func TestMemory300mIs300MiB(t *testing.T) {
	if got := mustRead(t, `batch(name = "a", command = "x", ram = "300m")`, nil).Jobs[0].Resources.RamBytes; got != 300*cell.MiB {
		t.Errorf("got %d bytes", got)
	}
}

func TestADifferenceShowsParsedValues(t *testing.T) {
	job := func(fields string) *cell.JobSpec {
		return mustRead(t, `batch(name = "a", command = "x", `+fields+`)`, nil).Jobs[0].WithDefaults("ann")
	}
	for _, c := range []struct{ before, after, want string }{
		{`ram = "1G", cpu = 0.5`, `ram = "1024m", cpu = "500m", replicas = 1`, ""},
		{``, `ram = "1G"`, "ram 256MiB 1GiB;"},
		{`ram = "1G"`, `ram = "1025m"`, "ram 1GiB (1073741824) 1GiB (1074790400);"},
		{`env = {"A": "1", "B": "2"}`, `env = {"B": "2", "C": '"'}`, `env["A"] "1" ;env["C"]  '"';`},
		{`gang = False`, `gpu = "500m", time_limit = "90s", gang = True`, "gpu  0.5;time_limit  1m30s;gang  True;"},
		{`ports = ["a"]`, `ports = {"a": 2000}, priority = 0`, "ports a a=2000;priority 100 (batch) 0 (best_effort);"},
	} {
		var got strings.Builder
		for _, d := range Compare(job(c.before), job(c.after)) {
			got.WriteString(d.Name + " " + d.Before.Value + " " + d.After.Value + ";")
		}
		if got.String() != c.want {
			t.Errorf("from {%s} to {%s}: got %s, want %s", c.before, c.after, got.String(), c.want)
		}
	}
}

func TestAVariableFollowsItsDefault(t *testing.T) {
	const source = `batch(name = "a", replicas = var("R"), command = [var("V", 1), str(var("N", 1) + 1), "on" if var("D", True) else "off", var("U", "unset")])`
	expectJobs(t, mustRead(t, source, map[string]string{"R": "4", "V": "1.10", "N": "2", "D": "false"}),
		`jobs {kind: BATCH name: "a" replicas: 4 argv: ["1.10", "3", "off", "unset"]}`)
}

func TestLoadAndReadAreRelativeToTheFileTheyAreIn(t *testing.T) {
	inFolder(t, map[string]string{
		"my jobs/a.borg":        "load('lib/one.star', 'job')\nload('lib/two.star', 'name')\njob(name)",
		"my jobs/lib/one.star":  "load('two.star', 'name')\ndef job(name):\n  batch(name = name, command = read('run.sh'), packages = ['data'])",
		"my jobs/lib/two.star":  "name = 'a'\nbatch(name = 'once', command = 'x')",
		"my jobs/lib/run.sh":    "script",
		"my jobs/data/some.txt": "",
	})
	file, err := Load("my jobs/a.borg", Options{})
	if err != nil {
		t.Fatal(err)
	}
	digest := sortedKeys(file.Archives)[0]
	expectJobs(t, file.Spec, `jobs {kind: BATCH name: "once" shell: "x"} jobs {kind: BATCH name: "a" shell: "script" packages {name: "data" digest: "`+digest+`"}}`)
}

func FuzzRead(f *testing.F) {
	f.Add(everyField)
	for _, c := range invalidFiles {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "packages") || strings.Contains(text, "load") || strings.Contains(text, "read") {
			return // It would open whatever path the fuzzer made up.
		}
		file, err := read(text, nil)
		if err != nil {
			if problems, _ := errors.AsType[Problems](err); len(problems) == 0 || slices.ContainsFunc(problems, func(p Problem) bool { return p.File == "" }) {
				t.Fatalf("an error with no place: %v", err)
			}
			return
		}
		rendered, err := Render(file.Spec)
		if err != nil {
			t.Fatal(err)
		}
		expectSame(t, mustRead(t, string(rendered), nil), file.Spec)
	})
}
