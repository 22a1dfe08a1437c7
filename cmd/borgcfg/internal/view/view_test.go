package view

import (
	"encoding/json"
	"strings"
	"testing"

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
		`"jobs": {}`:        &CellReport{About: &api.DescribeReply{}},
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
