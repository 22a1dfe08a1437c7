package jobfile

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

func serviceWith(t *testing.T, arguments string) *cell.JobSpec {
	t.Helper()
	return mustRead(t, `service(name = "a", command = "x", `+arguments+`)`, nil).Jobs[0].WithDefaults("ann")
}

// What diff says must be what the cell does, which goes by AsTasksSeeIt.
func TestADifferenceIsInPlaceOnlyIfTasksCannotSeeIt(t *testing.T) {
	before := serviceWith(t, "")
	for arguments, want := range map[string]string{
		`replicas = 2`:                            "replicas in place",
		`at_most_once = True`:                     "at_most_once in place",
		`max_unavailable = "10%"`:                 "max_unavailable in place",
		`update = rollout(2, rollback = False)`:   "update.batch in place, update.rollback in place",
		`update = rollout()`:                      "",
		`files = {"a": "b"}`:                      `files["a"] restart`,
		`overrides = {0: override("y")}`:          "overrides[0].command restart",
		`overrides = {0: override(env={"A": 1})}`: `overrides[0].env["A"] restart`,
		`pool = "ml"`:                             "pool move",
	} {
		after := serviceWith(t, arguments)
		var got []string
		for _, d := range Compare(before, after) {
			got = append(got, fmt.Sprint(d.Name, " ", d.Effect))
		}
		unseen := proto.Equal(before.AsTasksSeeIt(), after.AsTasksSeeIt())
		if strings.Join(got, ", ") != want || unseen != (want == "" || strings.HasSuffix(want, "in place")) {
			t.Errorf("%s: got %q, want %q; unseen by tasks: %t", arguments, got, want, unseen)
		}
	}
}

func TestAnOverrideChangesOnlyItsTask(t *testing.T) {
	spec := serviceWith(t, `replicas = 2, env = {"A": 1, "B": 2}, overrides = {1: override(["y"], env = {"B": 3}, files = {"f": "g"})}`)
	for index, want := range []string{`"x" [] map[A:1 B:2] map[]`, `"" [y] map[A:1 B:3] map[f:g]`} {
		own := spec.ForTask(uint32(index))
		if got := fmt.Sprintf("%q %v %v %v", own.Shell, own.Argv, own.Env, own.Files); got != want || spec.Env["B"] != "2" {
			t.Errorf("task %d runs %s, want %s", index, got, want)
		}
	}
}
