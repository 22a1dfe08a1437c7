package constraints

import (
	"fmt"
	"strings"
	"testing"

	"borgcell/cell"
)

func machine(name string, attrs map[string]string) *cell.Machine {
	return &cell.Machine{Name: name, Info: &cell.MachineInfo{
		Attrs: attrs, Arch: "amd64", Os: "linux",
		Capacity: &cell.Resources{CpuMillis: 4000, RamBytes: 16 * cell.GiB},
	}}
}

func TestVerdicts(t *testing.T) {
	m := machine("m1", map[string]string{"zone": "a", "rack-id": "17", "tags": "ssd,big"})
	for text, want := range map[string]Verdict{
		`attrs.zone in ["a", "b"]`:                   Matches,
		`attrs.zone == "b"`:                          Differs,
		`attrs.disk != "ssd"`:                        Lacks,
		`!has(attrs.disk) || attrs.disk != "ssd"`:    Matches,
		`int(attrs["rack-id"]) > 10`:                 Matches,
		`int(attrs.zone) > 10`:                       Fails,
		`machine.cpu == 4 && machine.cpu > 3.5`:      Matches,
		`machine.ram >= 16 * GiB`:                    Matches,
		`machine.ram > 16 * GiB`:                     Differs,
		`machine.name.matches("^m[0-9]+$")`:          Matches,
		`"ssd" in attrs.tags.split(",")`:             Matches,
		`attrs.exists(key, key.startsWith("rack-"))`: Matches,
	} {
		if err := Check(text); err != nil {
			t.Errorf("%s: %v", text, err)
		} else if got := NewSet(text).Verdict(0, m); got != want {
			t.Errorf("%s: verdict %d, want %d", text, got, want)
		}
	}
}

func TestBadExpressionsAreRefusedWithTheCause(t *testing.T) {
	for text, want := range map[string]string{
		`attrs.zone = "a"`:          "Syntax error",
		`attrs.zone == a`:           "text needs quotes",
		`machine.arhc == "amd64"`:   "machine.arch",
		`attrs.rack > 3`:            "int(attrs.NAME)",
		`attrs.zone`:                "true or false",
		`attrs.zone.matches("(")`:   "invalid matches argument",
		strings.Repeat("(", 10_000): "recursion limit",
		`attrs.all(a, attrs.all(b, attrs.all(c, a + b != c)))`: "nest fewer loops",
	} {
		if err := Check(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want a mention of %q", text, err, want)
		}
	}
}

func TestMachinesThatAgreeOnTheInputsShareOneEvaluation(t *testing.T) {
	for text, want := range map[string]int{
		`attrs.zone == "z1" && machine.cpu > 1`: 3,
		`attrs["zone"] == "z1"`:                 3,
		`machine.name == "m7"`:                  90,
		`attrs.exists(key, attrs[key] == "7")`:  90,
	} {
		set := NewSet(text)
		for slot := range 90 {
			m := machine(fmt.Sprint("m", slot), map[string]string{"zone": fmt.Sprint("z", slot%3), "serial": fmt.Sprint(slot)})
			if got, fresh := set.Verdict(slot, m), set.expr.evaluate(m); got != fresh {
				t.Fatalf("%s on %s: remembered %d, evaluated %d", text, m.Name, got, fresh)
			}
		}
		if len(set.byInputs) != want {
			t.Errorf("%s: %d evaluations, want %d", text, len(set.byInputs), want)
		}
	}
}

func TestAChangedMachineIsJudgedAgain(t *testing.T) {
	set := NewSet(`attrs.zone == "a"`)
	if set.Verdict(3, machine("m", nil)) != Lacks {
		t.Fatal("a machine without the attribute was not told apart")
	}
	set.Invalidate(3)
	if set.Verdict(3, machine("m", map[string]string{"zone": "a"})) != Matches {
		t.Fatal("the old verdict was kept")
	}
}
