package cell

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

func checkCEL(expr string) error {
	if expr == "bad" {
		return errors.New("not CEL")
	}
	return nil
}

// specWith returns a valid service, with what text sets in place of its own fields.
func specWith(t testing.TB, text string) *JobSpec {
	t.Helper()
	spec, changes := &JobSpec{Kind: JobSpec_SERVICE, Name: "web", Shell: "true"}, &JobSpec{}
	text = strings.ReplaceAll(text, "DIGEST", `"`+strings.Repeat("ab", 32)+`"`)
	if err := prototext.Unmarshal([]byte(text), changes); err != nil {
		t.Fatal(err)
	}
	if changes.Argv != nil || changes.Kind == JobSpec_ALLOC_SET {
		spec.Shell = ""
	}
	proto.Merge(spec, changes)
	return spec
}

var validSpecs = []string{
	``,
	`replicas: 0`,
	`kind: BATCH retries: 3 replicas: 1000000 priority: 9999`,
	`argv: ["serve", "", ":\0BORG_PORT_ADMIN_UI\0", "\0BORG_TASK_INDEX\0"] ports {name: "admin-ui" number: 1024}`,
	`labels {key: "チーム" value: "検索"} env {key: "discovery.type" value: "a\nb"}`,
	`packages {name: "my app" digest: DIGEST} files {key: "conf/a.ini"} files {key: "conf/b.ini"}`,
	`grace {} constraints: "ok" prefer {key: "ok" value: -1000} spread: ["zone", "rack"]`,
	`kind: ALLOC_SET replicas: 0 pool: "ml" constraints: "ok" resources {gpu_millis: 64000}`,
	`kind: BATCH gang: true replicas: 10000 time_limit {seconds: 1} grace {seconds: 900}`,
	`kind: BATCH priority: 120 grace {seconds: 901}`,
	`alloc: "room" resources {gpu_millis: 999}`,
	`grace {seconds: 86400}`,
}

var invalidSpecs = map[string]string{
	`kind: 7`:                    "kind: a job must be",
	`name: "Web"`:                `name: "Web" is not a valid name`,
	`owner: "a/b"`:               "owner:",
	`labels {key: "a b"}`:        "labels:",
	`replicas: 1000001`:          "replicas: 1000001 is over",
	`kind: BATCH replicas: 0`:    "replicas: a batch job needs",
	`priority: 10000`:            "priority:",
	`retries: 1`:                 "retries: only batch",
	`shell: " "`:                 "command: a job needs",
	`shell: "a" argv: "b"`:       "command: give shell or argv",
	`argv: ""`:                   "command: the program's name",
	`shell: "a\0b"`:              "NUL",
	`shell: "\0PATH\0"`:          "NUL",
	`shell: "\0BORG_PORT_X\0"`:   `command: port("x") is not one`,
	`env {key: "BORG_JOB"}`:      "reserved",
	`env {key: "A=B"}`:           "not a variable's name",
	`env {key: "A" value: "\0"}`: "NUL",

	`resources {cpu_millis: -1}`:                  "cpu: must not be negative",
	`resources {disk_bytes: 9223372036854775807}`: "disk:",
	`grace {seconds: -1}`:                         "grace: must be from",
	`grace {seconds: 1 nanos: -1}`:                "grace: must be from",
	`backoff {seconds: 9223372036854775807}`:      "backoff: must be from",
	`backoff {}`:                                  "backoff: must be from",

	`ports {name: "HTTP"}`:                                          "ports:",
	`ports {name: "a"} ports {name: "a"}`:                           "listed twice",
	`ports {name: "a" number: 80}`:                                  "never run as root",
	`ports {name: "a" number: 65536}`:                               "to 65535",
	`ports {name: "a" number: 2000} ports {name: "b" number: 2000}`: "both port 2000",
	`constraints: "bad"`:                                            "constraints: not CEL",
	`prefer {key: "bad"}`:                                           "prefer: not CEL",
	`prefer {key: "ok" value: 1001}`:                                "weight",
	`spread: ["a", "a"]`:                                            "listed twice",
	`spread: ["a", "b", "c", "d", "e"]`:                             "limit of 4",

	`resources {gpu_millis: 1500}`:           "gpu: 1.5 is neither",
	`resources {gpu_millis: 65000}`:          "gpu: 65 is over",
	`kind: BATCH grace {seconds: 901}`:       "production waits for it",
	`alloc: "a" grace {seconds: 901}`:        "production waits for it",
	`priority: 119 grace {seconds: 901}`:     "production waits for it",
	`kind: BATCH time_limit {}`:              "time_limit: must be from",
	`time_limit {seconds: 1}`:                "time_limit: only batch",
	`gang: true`:                             "gang: only a batch",
	`kind: BATCH gang: true replicas: 10001`: "gang: 10001 tasks",
	`kind: BATCH gang: true alloc: "a"`:      "cannot be a gang",
	`pool: "A"`:                              "pool:",
	`alloc: "ann/a"`:                         "without the owner",
	`alloc: "web"`:                           "own name",
	`alloc: "a" spread: "zone"`:              "spread: a job in an alloc",
	`kind: ALLOC_SET shell: "a"`:             "command: an alloc set runs nothing",
	`kind: ALLOC_SET alloc: "a"`:             "alloc: an alloc set runs nothing",

	`files {key: "../a"}`:                                    "not a path inside",
	`files {key: "/etc/passwd"}`:                             "not a path inside",
	`files {key: "a//b"}`:                                    "not a path inside",
	`files {key: "."}`:                                       "not a path inside",
	`files {key: "a"} files {key: "a/b/c"}`:                  "needs a folder",
	`files {key: "a" value: "\0BORG_TASK_INDEX\0"}`:          "only in command and env",
	`files {key: "a/b"} packages {name: "a" digest: DIGEST}`: "collides",
	`packages {name: ".." digest: DIGEST}`:                   "cannot be the name",
	`packages {name: "a/b" digest: DIGEST}`:                  "cannot be the name",
	`packages {name: "a" digest: "../../key"}`:               "not a package's digest",

	`packages {name: "a" digest: DIGEST} packages {name: "a" digest: DIGEST}`: "two packages",
}

func expectOneProblem(t *testing.T, what string, spec *JobSpec, want string) {
	t.Helper()
	if problems := spec.Problems(checkCEL); len(problems) != 1 || !strings.Contains(problems[0].String(), want) {
		t.Errorf("%s: got %q, want one problem with %q", what, problems, want)
	}
}

func TestValidSpecsHaveNoProblems(t *testing.T) {
	for _, text := range validSpecs {
		spec := specWith(t, text)
		if problems := slices.Concat(spec.Problems(checkCEL), spec.WithDefaults("ann").Problems(checkCEL)); len(problems) > 0 {
			t.Errorf("%s: %q", text, problems)
		}
	}
}

func TestEachFaultIsOneProblem(t *testing.T) {
	for text, want := range invalidSpecs {
		expectOneProblem(t, text, specWith(t, text), want)
	}
}

func TestOversizedAndMalformedSpecsAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*JobSpec){
		"128KiB":          func(s *JobSpec) { s.Shell = strings.Repeat("x", 128<<10) },
		"limit of 1MiB":   func(s *JobSpec) { s.Files = map[string]string{"a": strings.Repeat("x", 1<<20)} },
		"limit of 32":     func(s *JobSpec) { s.Constraints = make([]string, 33) },
		"limit of 64":     func(s *JobSpec) { s.Ports = make([]*Port, 65) },
		"not valid UTF-8": func(s *JobSpec) { s.Shell = "\xff" },
		"ports:":          func(s *JobSpec) { s.Ports = []*Port{nil} },
		"does not know":   func(s *JobSpec) { s.ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 1}) },
	} {
		spec := specWith(t, "")
		spoil(spec)
		expectOneProblem(t, want, spec, want)
	}
	expectOneProblem(t, "nil", nil, "empty")
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	var fields []string
	for _, problem := range (&JobSpec{Priority: new(uint32(MaxPriority + 1))}).Problems(checkCEL) {
		fields = append(fields, problem.Field)
	}
	if got := fmt.Sprint(fields); got != "[kind name priority command]" {
		t.Errorf("got problems in %s", got)
	}
}

func TestDefaultsMakeEqualSpecsEqual(t *testing.T) {
	bare := specWith(t, "")
	full := specWith(t, `owner: "ann" replicas: 1 priority: 120 resources {cpu_millis: 100 ram_bytes: 268435456} grace {seconds: 30} backoff {seconds: 1} lost_after {seconds: 60}`)
	if got := bare.WithDefaults("ann"); !proto.Equal(got, full) || bare.Owner != "" {
		t.Errorf("got %v from %v", got, bare)
	}
	if zeros := specWith(t, `replicas: 0 priority: 0 grace {}`).WithDefaults("ann"); zeros.GetReplicas()+zeros.GetPriority() != 0 || zeros.Grace.Seconds != 0 {
		t.Errorf("an explicit zero was replaced: %v", zeros)
	}
}

func FuzzProblems(f *testing.F) {
	for _, text := range slices.Concat(validSpecs, sortedKeys(invalidSpecs)) {
		data, err := proto.Marshal(specWith(f, text))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		spec := &JobSpec{}
		if proto.Unmarshal(data, spec) != nil {
			t.Skip()
		}
		if before, after := spec.Problems(checkCEL), spec.WithDefaults("ann").Problems(checkCEL); !slices.Equal(before, after) {
			t.Errorf("defaults turn %q into %q", before, after)
		}
	})
}
