package jobfile

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"borgcell/cell"
)

func TestOperationsThatWouldTakeAllMemoryAtOnceAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`x = "x" * (1 << 31)`:                            "a.borg:1: the string would be over the limit of 64MiB",
		`x = (1 << 500) * b"x"`:                          "a.borg:1: the string would be over the limit of 64MiB",
		"x = [0]\nx *= 1000000000":                       "a.borg:2: the list would be over the limit of 4000000 items",
		`x = ("a" * 1000000).replace("a", "b" * 100000)`: "a.borg:1: the string would be over the limit of 64MiB",
		"x = 3\nfor i in range(99):\n  x = x * x":        "a.borg:3: the product is over the limit of 65536 bits",
		"x = list(range(1 << 40))":                       "a.borg:1: list: the sequence is over the limit of 4000000 items",
		"x = enumerate(range(1 << 40), 1)":               "a.borg:1: enumerate: the sequence is over",
		"x = max(range(1 << 60))":                        "a.borg:1: max: the sequence is over",
		`x = "a" * "b"`:                                  "a.borg:1: unknown binary op: string * string",
		`x = [].replace("a", "b")`:                       "a.borg:1: list has no .replace field or method",
	} {
		_, err := read(text, nil)
		expectProblems(t, err, want)
	}
}

func TestBoundedOperationsMeanWhatTheyDid(t *testing.T) {
	expectJobs(t, mustRead(t, `
n = [2]
n[0] *= 3
def words(*given): return list(given)
batch(name = "a", replicas = n[0] * 2 * -1 * -1, cpu = 2 * 0.25,
    command = 2 * words(*["ab" * 2]) + ["aaa".replace("a", "b", 2)] + [str(i) + x for i, x in zip(range(1 << 40), ["y"])])
`, nil), `jobs {kind: BATCH name: "a" replicas: 12 resources {cpu_millis: 500} argv: ["abab", "abab", "bba", "0y"]}`)
}

func TestTheWatchdogEndsWhatStepsDoNotBound(t *testing.T) {
	for want, c := range map[string]struct {
		budget
		text string
	}{
		"a.borg…limit of 16MiB of memory": {budget{16 * cell.MiB, time.Hour}, "x = []\nfor i in range(1 << 40):\n  x.append('x' * 1000)"},
		"a.borg…limit of 10ms":            {budget{cell.TiB, 10 * time.Millisecond}, "for i in range(1 << 40):\n  sorted(range(10000))"},
	} {
		_, err := Read("a.borg", strings.NewReader(c.text), Options{budget: &c.budget})
		expectProblems(t, err, want)
	}
}

func TestLoadsGoOnlySoDeep(t *testing.T) {
	files := map[string]string{}
	for i := range maxLoadDepth + 1 {
		files[fmt.Sprint(i, ".star")] = fmt.Sprintf("load('%d.star', 'x')", i+1)
	}
	inFolder(t, files)
	_, err := read("load('0.star', 'x')", nil)
	expectProblems(t, err, "99.star:1: …over the limit of 100 deep")
}

func TestAPackageThatNoMachineWouldUnpackIsRefusedAtOnce(t *testing.T) {
	inFolder(t, map[string]string{"zeros": ""})
	if err := os.Truncate("zeros", cell.MaxUnpackedSize+1); err != nil {
		t.Fatal(err)
	}
	_, err := read(`batch(name = "a", command = "x", packages = ["zeros"])`, nil)
	expectProblems(t, err, "a.borg:1: …over the limit of 8GiB")
}
