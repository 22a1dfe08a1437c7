package usage

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"borgcell/cell"
)

func read(t *testing.T, format string, lines ...string) (Trace, error) {
	path := filepath.Join(t.TempDir(), "trace.csv")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return Formats[format](path)
}

// using returns a task with limits of 100 that uses as much CPU as memory.
func using(percents ...float64) Series {
	var series Series
	for _, used := range percents {
		series = append(series, Sample{amount(100, 100), amount(used, used)})
	}
	return series
}

func TestBitbrainsVMsAreOrderedCappedAndFilledIn(t *testing.T) {
	got, err := read(t, "bitbrains",
		"10,1301,1,100,7,7,100,7",
		"9,1900,1,50,60,120,200,30",
		"9,1000,1,100,1,1,100,1",
		"9,1299,1,100,2,2,100,2")
	want := Trace{
		append(using(1, 2, 2), Sample{amount(50, 200), amount(50, 30)}),
		append(Series{{}}, using(7, 7, 7)...),
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(err, diff)
	}
}

func TestGoogleSeriesAreOrderedByDayAndCappedAtAHundred(t *testing.T) {
	got, err := read(t, "google2011-usage", "vm_1_10,0,3,3", "vm_20_2,0,2,2", "vm_3_2,0,1,1", "vm_3_2,1,131,131")
	if diff := cmp.Diff(Trace{using(1, 100), using(2, 2), using(3, 3)}, got); diff != "" || err != nil {
		t.Error(err, diff)
	}
}

func TestImplausibleTracesAreRefused(t *testing.T) {
	if _, err := read(t, "bitbrains", "1,0,1,1,1,1,1,1", "1,1375308176,1,1,1,1,1,1"); err == nil || !strings.Contains(err.Error(), "more than a year") {
		t.Errorf("a stray timestamp gave %v", err)
	}
	if _, err := read(t, "google2011-usage", "web,0,1,1"); err == nil || !strings.Contains(err.Error(), "vm_JOB_DAY") {
		t.Errorf("an odd name gave %v", err)
	}
}

func TestBaselinesScoreAsTheirFormulasSay(t *testing.T) {
	for policy, want := range map[string]Result{
		"foresight":     {Score{1 - 120./400, 0}, Score{1 - 120./400, 0}},
		"fixed-margins": {Score{1 - (100.+50+50+100)/400, 0.25}, Score{1 - (100.+45+45+100)/400, 0.25}},
		"days-peak":     {Score{1 - (100.+16+16+93)/400, 0.25}, Score{1 - (100.+16+16+93)/400, 0.25}},
	} {
		got := Replay(Trace{using(10, 10, 80, 20)}, Policies[policy])
		if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, 1e-9)); diff != "" {
			t.Error(policy, diff)
		}
	}
}

func TestTasksGoTenToAMachine(t *testing.T) {
	// The first machine absorbs a jump that the second, with one task, does not.
	trace := slices.Repeat(Trace{using(0, 0)}, 11)
	trace[9], trace[10] = using(0, 100), using(0, 100)
	if got := Replay(trace, fixedMargins).CPU.Violations; got != 0.25 {
		t.Errorf("violations are %v, want one of four machine-steps", got)
	}
}

func TestOnlyForesightSeesTheStepThatItReservesFor(t *testing.T) {
	quiet := slices.Repeat([]float64{5}, 20)
	for name, policy := range Policies {
		calm, surprised := policy(Trace{using(append(quiet, 5)...)}), policy(Trace{using(append(quiet, 99)...)})
		if slices.Equal(calm, surprised) == (name == "foresight") {
			t.Errorf("%s reserved %v and then %v", name, calm[20][cell.CPU], surprised[20][cell.CPU])
		}
	}
}

func TestTheEstimatorLearnsADailyCycle(t *testing.T) {
	day := slices.Concat(slices.Repeat([]float64{2}, 140), slices.Repeat([]float64{40}, 12), slices.Repeat([]float64{2}, 136))
	got := Replay(Trace{using(slices.Repeat(day, 7)...)}, estimator)
	for _, score := range []Score{got.CPU, got.RAM} {
		if score.Violations != 1./(7*288) || score.Reclaimed < 0.6 {
			t.Errorf("it scored %+v, want to be surprised on the first day alone", score)
		}
	}
}
