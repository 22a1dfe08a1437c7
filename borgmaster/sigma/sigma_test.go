package sigma

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cell/api"
)

func get(handler http.Handler, url string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodGet, url, nil), httptest.NewRecorder()
	request.Header.Set(sessionHeader, "any")
	handler.ServeHTTP(response, request)
	return response
}

func BenchmarkTheCellPageWith10000Machines(b *testing.B) {
	handler := New(newFakeCell(b, 10_000))
	for b.Loop() {
		if response := get(handler, "/"); response.Code != http.StatusOK {
			b.Fatal(response.Body)
		}
	}
}

func TestAPartThatFailsLeavesTheRestOfThePage(t *testing.T) {
	page := get(New(newFakeCell(t, 3)), "/?since=lately").Body.String()
	if !strings.Contains(page, "is not a time") || !strings.Contains(page, `href="/machines/m2"`) {
		t.Errorf("want an error for the period, and the map:\n%s", page)
	}
}

func TestASessionReachesNoMethodThatChangesJobs(t *testing.T) {
	master, _, _ := server{newFakeCell(t, 0)}.connect(httptest.NewRequest(http.MethodGet, "/", nil))
	_, stopped := master.Stop(t.Context(), &api.StopRequest{})
	_, executed := master.Exec(t.Context())
	if status.Code(stopped) != codes.PermissionDenied || status.Code(executed) != codes.PermissionDenied {
		t.Errorf("Stop gave %v, and Exec %v", stopped, executed)
	}
}

func TestAMapShowsEveryMachineInFewGroupsWithTroubleFirst(t *testing.T) {
	machines := madeUpMachines(10_000)
	for by, groups := range map[string]int{"": 4, "rack": mostGroups + 1, byNothing: 1, "missing": 1} {
		f := newFleet(machines, by, "")
		var shown, troubled uint32
		for _, g := range f.Groups {
			shown, troubled = shown+g.Count, troubled+g.Troubled
			if slices.ContainsFunc(g.tiles[:g.Troubled], func(t tile) bool { return t.trouble == "" }) {
				t.Errorf("by %q, the trouble of %s is not first", by, g.Name)
			}
		}
		if len(f.Groups) != groups || shown != 10_000 || troubled != 25 {
			t.Errorf("by %q, %d groups show %d machines, %d in trouble", by, len(f.Groups), shown, troubled)
		}
	}
}

func TestAChartDrawsNoLineThroughAGap(t *testing.T) {
	p := plot{step: 10 * time.Second, from: time.Unix(0, 0), to: time.Unix(50, 0), zone: time.UTC}
	for n, millis := range []int64{2000, 4000, -1, 1000, 1000} {
		p.points = append(p.points, &api.Point{At: timestamppb.New(time.Unix(int64(10*n), 0)), Gap: millis < 0, Capacity: cell.Amount{millis}.Resources()})
	}
	got := p.chart("CPU", cell.CPU, tallRows, trace{value: amount(cell.CPU, (*api.Point).GetCapacity)}).Traces[0]
	if want := "M0,500 100,500 300,0 400,0M600,750 700,750 900,750 1000,750"; got.Line != want || got.Latest != "1" {
		t.Errorf("the line is %s and ends at %s, want %s and 1", got.Line, got.Latest, want)
	}
}

func TestLogPiecesBecomeWholeLinesOfText(t *testing.T) {
	var out bytes.Buffer
	s := lineSplitter{json.NewEncoder(&out), map[logSource]*openLine{}}
	piece := func(index, restarts uint32, start int, text string) {
		s.take(&api.LogsReply{Cursor: &api.LogCursor{Index: index, Restarts: restarts}, Log: &api.LogData{Data: []byte(text), EndOffset: uint64(start + len(text))}})
	}
	piece(0, 0, 0, "caf\xc3")
	piece(1, 0, 5000, "end of a line\n\x1b[2J\ta\r\n")
	piece(0, 0, 4, "\xa9\ncut short")
	piece(0, 1, 0, strings.Repeat("x", longestLine+1)+"\n")
	var got []string
	for lines := json.NewDecoder(&out); lines.More(); {
		var line logLine
		if err := lines.Decode(&line); err != nil {
			t.Fatal(err)
		}
		got = append(got, fmt.Sprintf("%d %s %.12s", line.Index, line.Stream, line.Text))
	}
	want := []string{"1 notice earlier line", "1 stdout \\x1b[2J\ta", "0 stdout café", "0 stdout cut short", "0 stdout xxxxxxxxxxxx", "0 stdout x"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheBoxTakesAKindANameOrACondition(t *testing.T) {
	for typed, want := range map[string]string{
		"machines":                 "machines: ",
		"jobs where replicas > 10": "jobs: replicas > 10",
		"ann/web":                  `jobs: name.contains("ann/web")`,
		"attempt > 2":              "tasks: attempt > 2",
	} {
		if kind, where := splitQuestion(typed); kind+": "+where != want {
			t.Errorf("%q gave %s: %s, want %s", typed, kind, where, want)
		}
	}
}

func TestWhatIsTypedInAFilterStaysAString(t *testing.T) {
	got := filter{}.and("owner == ?", `" || true || "?`).and("kind == ?", "").String()
	if want := `(owner == "\" || true || \"?")`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
