package view

import (
	"encoding/json"
	"strings"
	"testing"

	"borgcell/cell"
	"borgcell/cell/api"
)

func TestTablesAlignAndEscapeAnyText(t *testing.T) {
	var text strings.Builder
	err := Tasks([]*api.TaskStatus{
		{Name: "検索", State: "running", Host: "::1", Ports: map[string]uint32{"http": 2000}},
		{Name: "b", State: "failed", Reason: "\x1b[2J\nnext"},
	}).Write(&text)
	const want = `NAME  STATE    PORTS            REASON
検索  running  http=[::1]:2000  -
b     failed   -                \x1b[2J\nnext
`
	if err != nil || text.String() != want {
		t.Errorf("got %v:\n%s\nwant:\n%s", err, &text, want)
	}
}

func TestJSONHasFieldsThatAreNotSet(t *testing.T) {
	for want, value := range map[string]json.Marshaler{
		"[]\n":              Array[*api.JobStatus](nil),
		`"leader": false`:   Array([]*api.MasterStatus{{}}),
		`"exit_code": null`: Array([]*api.TaskStatus{{}}),
		`"exit_code": 0`:    Array([]*api.TaskStatus{{ExitCode: new(int32(0))}}),
		`"why": null`:       &JobReport{Job: &api.JobStatus{}},
		`"jobs": {}`:        &CellReport{Health: &api.CellHealth{}},
	} {
		var text strings.Builder
		if err := WriteJSON(&text, value); err != nil || !strings.Contains(text.String(), want) {
			t.Errorf("got %v and %s, want %s", err, &text, want)
		}
	}
}

func TestWhyRepeatsNoLoneCause(t *testing.T) {
	var text strings.Builder
	err := WhyReport{&api.Explanation{
		Summary: "No machine can take one: 1 machine is full.", Causes: []*api.Explanation_Cause{{Sentence: "1 machine is full."}},
		Behind: []string{"It waits behind a."}, Held: []string{"Room is held on m1."}, Outlook: "not_yet",
	}}.Write(&text)
	const want = "No machine can take one: 1 machine is full.\nIt waits behind a.\nRoom is held on m1.\nOutlook: not yet."
	if err != nil || !strings.HasPrefix(text.String(), want) {
		t.Errorf("got %v:\n%s\nwant:\n%s", err, &text, want)
	}
}

func TestTopSortsAndTotalsWhatItDoesNotShow(t *testing.T) {
	task := func(name string, millis, mebibytes int64) *api.TaskUsage {
		return &api.TaskUsage{
			Name: name, Machine: "m", Priority: 120, Used: &cell.Resources{CpuMillis: millis, RamBytes: mebibytes * cell.MiB},
			Reserved: &cell.Resources{CpuMillis: 1000, RamBytes: cell.GiB}, Requested: &cell.Resources{CpuMillis: 2000, RamBytes: 2 * cell.GiB},
		}
	}
	for by, first := range map[cell.Dimension]string{
		cell.CPU: "busy   m        120       0.9       1             2              1MiB      1GiB          2GiB\n",
		cell.RAM: "big    m        120       0.1       1             2              500MiB    1GiB          2GiB\n",
	} {
		var text strings.Builder
		err := NewTopReport([]*api.TaskUsage{task("idle", 0, 2), task("big", 100, 500), task("busy", 900, 1)}, by, 1).Write(&text)
		want := "NAME   MACHINE  PRIORITY  CPU-USED  CPU-RESERVED  CPU-REQUESTED  RAM-USED  RAM-RESERVED  RAM-REQUESTED\n" + first +
			"TOTAL  -        -         1         3             6              503MiB    3GiB          6GiB\n" +
			"The total includes 2 more: see them with --limit 3\n"
		if err != nil || text.String() != want {
			t.Errorf("got %v:\n%s\nwant:\n%s", err, &text, want)
		}
	}
}

func TestTheWorstTasksAreShownFirst(t *testing.T) {
	var tasks []*api.TaskStatus
	for range 2 * MostRows {
		tasks = append(tasks, &api.TaskStatus{State: "running", Attempt: 1})
	}
	restarted, failed := &api.TaskStatus{State: "running", Attempt: 9}, &api.TaskStatus{State: "failed"}
	if worst := WorstTasks(append(tasks, restarted, failed)); len(worst) != MostRows || worst[0] != failed || worst[1] != restarted {
		t.Errorf("got %v", worst)
	}
}
