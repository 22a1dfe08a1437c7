package query

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// smallCell has web with three running tasks and two pending, and sweep with one each that has succeeded, has failed and runs.
func smallCell(tb testing.TB) *bed {
	b := newBed(tb, 12)
	web := spec(cell.JobSpec_SERVICE, "web", 5, 500, 100*cell.MiB)
	web.Labels = map[string]string{"team": "search", "cost-centre": "7"}
	b.start(web, 3, 0)
	b.start(spec(cell.JobSpec_BATCH, "sweep", 3, 2000, 2*cell.GiB), 3, 9)
	b.exit("ann/sweep", 0, 0)
	b.exit("ann/sweep", 1, 3)
	return b
}

var filters = map[string]string{
	`state == "pending"`:                                               "web/3 web/4",
	`band == "batch" && state != "running"`:                            "sweep/0 sweep/1",
	`labels.team == "search" && index >= 3`:                            "web/3 web/4",
	`labels["cost-centre"] == "7" && index == 0.0`:                     "web/0",
	`labels.team != "search"`:                                          "",
	`!(labels.team == "search")`:                                       "",
	`labels.team == "ads" || index == 2`:                               "web/2 sweep/2",
	`!has(labels.team) && index < 1`:                                   "sweep/0",
	`"team" in labels && index % 4 == 0`:                               "web/0 web/4",
	`labels.exists(index, index.startsWith("cost")) && index == 1`:     "web/1",
	`exit_code != 0`:                                                   "sweep/1",
	`has(exit_code)`:                                                   "sweep/0 sweep/1",
	`machine in ["m9", "m2"]`:                                          "web/2 sweep/0",
	`attrs.zone == "b"`:                                                "web/1 sweep/1",
	`int(attrs.rack) == 1`:                                             "web/2",
	`requested.cpu == 500m && requested.ram == 100MiB && pid == 7`:     "web/0 web/1 web/2",
	`"1.5G" < requested.ram && requested.cpu_millis == 2000`:           "sweep/0 sweep/1 sweep/2",
	`requested.ram == 2 * GiB && requested.cpu * 0.5 == 1`:             "sweep/0 sweep/1 sweep/2",
	`used.ram / requested.ram > 2.5%`:                                  "web/2 sweep/2",
	`used.cpu < 10m`:                                                   "web/0",
	`started < now - 1h30m`:                                            "web/2 sweep/2",
	`ended - started >= 59m`:                                           "sweep/1",
	`started > "2001-02-03" && now - started < "10m"`:                  "web/0 sweep/0",
	`name.matches("b/[14]$") || reason.contains("exit 3")`:             "web/1 web/4 sweep/1",
	`name.substring(4, 5) == "s" && size(machine) == 2`:                "sweep/0",
	`name.split("/")[2] == "4" || reason == "2GiB, 90%"`:               "web/4",
	`why.endsWith("web")`:                                              "web/3 web/4",
	`size(gpus) == 0 && size(ports) < 1 && !has(other) && -index < -3`: "web/4",
}

func TestFilters(t *testing.T) {
	t.Parallel()
	b := smallCell(t)
	for where, want := range filters {
		if page, err := b.ask(&api.QueryRequest{Kind: "tasks", Where: where}); err != nil || render(page) != want {
			t.Errorf("%s gives %q (%v), want %q", where, render(page), err, want)
		}
	}
}

// eachTask shows every task with all that could be fetched for it.
func (b *bed) eachTask(visit func(*row)) {
	r, err := begin(b.Context(), b.source(), &api.QueryRequest{Kind: "tasks"})
	if err == nil {
		err = scanTasks(r, func(rows []row) (bool, error) {
			err := r.fetch(rows, needsAll)
			for i := range rows {
				visit(&rows[i])
			}
			return true, err
		})
	}
	if err != nil {
		b.Fatal(err)
	}
}

func TestDirectEvaluationAgreesWithCEL(t *testing.T) {
	t.Parallel()
	b := smallCell(t)
	tasks, _ := findKind("tasks")
	for where := range filters {
		direct, err := (&compiler{kind: tasks, now: time.Now()}).compile(where)
		if err != nil {
			t.Fatal(err)
		}
		interpreted, _ := (&compiler{kind: tasks, now: time.Now(), onlyCEL: true}).compile("(" + where + ") == true")
		b.eachTask(func(r *row) {
			if got, want := direct.evaluate(r), interpreted.evaluate(r); got != want {
				t.Errorf("for %s, %s is %v, and CEL says %v", tasks.keyOf(r), where, got, want)
			}
		})
	}
}

func TestQuickFieldsAgreeWithTheStatus(t *testing.T) {
	t.Parallel()
	tasks, _ := findKind("tasks")
	plain := schema{}
	plain.addMessage(tasks.status.ProtoReflect().Descriptor(), "", nil)
	smallCell(t).eachTask(func(r *row) {
		for name, f := range plain {
			if got, want := tasks.fields()[name].read(r), f.read(r); !slices.Equal(got.appendKey(nil), want.appendKey(nil)) {
				t.Errorf("%s of %s is read as %v, and its status has %v", name, tasks.keyOf(r), got, want)
			}
		}
	})
}

func TestEveryFieldOfEveryKindCanBeAColumn(t *testing.T) {
	t.Parallel()
	for _, k := range kinds {
		for _, name := range k.fields().listed() {
			e, err := (&compiler{kind: k}).compile(name)
			if err != nil || e.unit != k.fields()[name].unit {
				t.Errorf("%s of %s: %v, %v", name, k.name, e, err)
			}
		}
		for _, name := range k.keys {
			if k.fields()[name] == nil {
				t.Errorf("%s have no key %s", k.name, name)
			}
		}
	}
}

func TestAnswers(t *testing.T) {
	t.Parallel()
	b := smallCell(t)
	for i := range 150 {
		b.events = append(b.events, &api.EventStatus{Kind: []string{"placed", "exited"}[i%2], Message: fmt.Sprint(i)})
	}
	for _, c := range []struct {
		request *api.QueryRequest
		want    string
	}{
		{&api.QueryRequest{Kind: "tasks", Sort: "-used.ram", Limit: 3}, "sweep/2 web/2 web/1"},
		{&api.QueryRequest{Kind: "tasks", Sort: "used.cpu", Offset: 3, Limit: 2}, "sweep/2 web/3"},
		{&api.QueryRequest{Kind: "tasks", Sort: "-machine, index", Columns: "machine", Limit: 4}, "m11 m10 m9 m2"},
		{&api.QueryRequest{Kind: "tasks", Name: "ann/sweep", Sort: "-code", Columns: "index, code=exit_code, used.ram, used.cpu / requested.cpu"}, "1|3|| 0|0|| 2||61.44MiB|3%"},
		{&api.QueryRequest{Kind: "tasks", Limit: 1, Columns: `labels, owner in ["a", "b"], requested.ram / 4, 1 / index`}, "cost-centre=7,team=search|false|25MiB|"},
		{&api.QueryRequest{Kind: "tasks", GroupBy: "state", Sum: "requested.cpu"}, "running|4|3.5 pending|2|1 failed|1|2 succeeded|1|2"},
		{&api.QueryRequest{Kind: "tasks", GroupBy: "labels.team", Sum: "ram=requested.ram", Sort: "-ram"}, "|3|6GiB search|5|500MiB"},
		{&api.QueryRequest{Kind: "tasks", GroupBy: "job, state", Sort: "job, state", Offset: 2, Limit: 2}, "sweep|succeeded|1 web|pending|2"},
		{&api.QueryRequest{Kind: "tasks", Where: "index > 9", Sum: "requested.cpu"}, "0|"},
		{&api.QueryRequest{Kind: "jobs", Sort: "-wasted.ram", Columns: "name, band, requested.cpu, used.cpu, wasted.cpu"}, "sweep|batch|2|0.06|1.94 web|production|1.5|0.03|1.47"},
		{&api.QueryRequest{Kind: "jobs", Where: `tasks.pending > 0 && !has(rollout)`}, "web"},
		{&api.QueryRequest{Kind: "machines", Where: `attrs.zone == "c" && machine.cpu == 64 && machine.ram >= 256 * GiB && machine.arch == "amd64" && ram_fraction > 0`, Sort: "name"}, "m2 m11"},
		{&api.QueryRequest{Kind: "events", Where: `kind == "placed"`, Limit: 3, Offset: 1, Columns: "message"}, "142 144 146"},
		{&api.QueryRequest{Kind: "events", GroupBy: "kind"}, "exited|75 placed|75"},
		{&api.QueryRequest{Kind: "fields", Name: "tasks", Where: `name.startsWith("used.r")`, Columns: "name, type"}, "used.ram|size"},
	} {
		if page, err := b.ask(c.request); err != nil || render(page) != c.want {
			t.Errorf("%v gives %q (%v), want %q", c.request, render(page), err, c.want)
		}
	}
	if page, _ := b.ask(&api.QueryRequest{Kind: "events"}); len(page.Rows) != defaultEvents || !page.More {
		t.Errorf("with no limit there are %d events", len(page.Rows))
	}
}

func TestATaskWhoseSuccessorIsPendingSaysWhy(t *testing.T) {
	t.Parallel()
	b := newBed(t, 2)
	b.start(spec(cell.JobSpec_SERVICE, "web", 2, 500, cell.GiB), 2, 0)
	b.do(func(tx *state.Tx) error {
		tx.ReplaceAs(tx.JobNamed("ann/web").Placement(1), &cell.Leaving{Way: cell.Leaving_MOVE}, nil)
		return nil
	})
	page, err := b.ask(&api.QueryRequest{Kind: "tasks", Where: `why != ""`, Columns: "name, state, has(other), why"})
	if want := "web/1|running|true|no room for web"; err != nil || render(page) != want {
		t.Errorf("got %q (%v), want %q", render(page), err, want)
	}
}

func TestMistakesAreExplained(t *testing.T) {
	t.Parallel()
	b := smallCell(t)
	loop := "name"
	for range 4 {
		loop = "name.split('').map(c, " + loop + ")"
	}
	for request, want := range map[*api.QueryRequest]string{
		{Where: `stat == "running"`}:                   "did you mean state?",
		{Where: `state == running`}:                    "text needs quotes; they have alloc, attempt",
		{Where: `ram > 1`}:                             "did you mean requested.ram, used.ram?",
		{Where: `used.memory > 1`}:                     "used.cpu, used.disk, used.gpu, used.ram",
		{Columns: `used`}:                              "used.cpu, used.disk",
		{Where: `state = "running"`}:                   "write == to compare",
		{Where: `index > 1 and index < 3`}:             "write &&",
		{Where: `index >`}:                             "ends too soon",
		{Where: `state in ["started"]`}:                `never "started": it is one of pending,`,
		{Where: `index`}:                               "true or false",
		{Where: `attrs.rack == 3`}:                     "convert the text with int()",
		{Where: `exit_code == null`}:                   "has(FIELD)",
		{Where: `has(1)`}:                              "takes one field",
		{Where: `used.ram > 2GiBs`}:                    "is not a size",
		{Where: `index > 2x`}:                          "neither a size",
		{Where: `started > "9999"`}:                    "is ambiguous",
		{Where: `name.matches("(")`}:                   "matches",
		{Where: `name.begins("a")`}:                    "no function 'begins'",
		{Where: "size(" + loop + ") > 0"}:              "limit of 100000 steps",
		{Sum: "name"}:                                  "only numbers",
		{Columns: "name,,state"}:                       "is missing",
		{Columns: "name,name"}:                         "two columns",
		{GroupBy: "job", Sort: "index"}:                "which are job, count",
		{GroupBy: "job", Columns: "job"}:               "no other columns",
		{Where: `job == "web"`}:                        "it is written OWNER/JOB",
		{Where: `name in ["ann/web"]`}:                 "it is written OWNER/JOB/INDEX",
		{Where: `health == "sick"`}:                    "one of starting, healthy, unhealthy",
		{Kind: "events", Where: `kind == "evict"`}:     "evicted, exec",
		{Kind: "events", Where: `cause != "oom"`}:      "over_limit",
		{Kind: "jobs", Where: `kind == "Service"`}:     "one of alloc_set, batch, service, cron",
		{Kind: "jobs", Where: `rollout.state != "ok"`}: "one of canary, done, failed, paused, rolling",
		{Kind: "pods"}:                                 "not one of the kinds: jobs, tasks",
		{Events: &api.ListEventsRequest{}}:             "no filter of events",
		{Kind: "machines", Where: "ram_fraction > 90"}: "did you mean 90%?",
	} {
		if request.Kind == "" {
			request.Kind = "tasks"
		}
		if _, err := b.ask(request); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gives %v, want %q", request, err, want)
		}
	}
}

func TestAnExpressionIsCutOffOnDataThatOutgrowsTheEstimate(t *testing.T) {
	t.Parallel()
	b := smallCell(t)
	b.events = []*api.EventStatus{{Changed: make([]string, 1000)}}
	if _, err := b.ask(&api.QueryRequest{Kind: "events", Where: `changed.all(a, size(changed + changed) > 0 && !("x" in changed))`}); !strings.Contains(fmt.Sprint(err), "steps to evaluate") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyWhatIsNamedOrShownIsFetched(t *testing.T) {
	t.Parallel()
	for request, want := range map[*api.QueryRequest][3]int{
		{GroupBy: "state"}:                             {0, 0, 0},
		{Where: `state == "running"`, Limit: 2}:        {0, 2, 0},
		{Where: `state == "pending"`}:                  {1, 0, 0},
		{Where: `band == "batch"`, Columns: "machine"}: {0, 0, 1},
		{Where: `band == "batch" && used.cpu > 0`}:     {0, 1, 0},
	} {
		b := smallCell(t)
		request.Kind = "tasks"
		if _, err := b.ask(request); err != nil || [3]int{b.whys, b.usages, b.endings} != want {
			t.Errorf("%v asked why %d times, for usage %d and for ends %d (%v), want %v", request, b.whys, b.usages, b.endings, err, want)
		}
	}
}

func TestLargeAnswersArePagedOrRefused(t *testing.T) {
	t.Parallel()
	b := newBed(t, 1)
	b.start(spec(cell.JobSpec_BATCH, "many", mostHeld+1, 1, cell.MiB), 0, 0)
	var sizes []int
	err := Run(t.Context(), b.source(), &api.QueryRequest{Kind: "tasks", Columns: "index", Limit: 2500, Count: true}, func(page *api.QueryPage) error {
		if sizes = append(sizes, len(page.Rows)); page.Last != (len(sizes) == 3) || page.Last && (!page.More || page.Matched != mostHeld+1) {
			t.Errorf("page %d: last %t, more %t, matched %d", len(sizes), page.Last, page.More, page.Matched)
		}
		return nil
	})
	if err != nil || !slices.Equal(sizes, []int{1000, 1000, 500}) {
		t.Errorf("the pages have %v rows: %v", sizes, err)
	}
	if page, err := b.ask(&api.QueryRequest{Kind: "tasks", Sort: "index % 1000, -index", Limit: 2}); render(page) != "many/100000 many/99000" {
		t.Errorf("got %s: %v", render(page), err)
	}
	for _, request := range []*api.QueryRequest{{Sort: "index"}, {GroupBy: "index"}, {Columns: "index", Watch: true}} {
		request.Kind = "tasks"
		if _, err := b.ask(request); !strings.Contains(fmt.Sprint(err), "narrower filter") {
			t.Errorf("%v gives %v", request, err)
		}
	}
}

// watching returns a function that lets time pass, and returns the answers that have come since it was last called.
func (b *bed) watching(request *api.QueryRequest) func() []string {
	ctx, cancel := context.WithCancel(b.Context())
	b.Cleanup(cancel)
	answers := make(chan string, 100)
	request = proto.CloneOf(request)
	request.Watch = true
	go func() {
		answers <- fmt.Sprint(Run(ctx, b.source(), request, func(page *api.QueryPage) error {
			answers <- render(page)
			return nil
		}))
	}()
	return func() (got []string) {
		time.Sleep(time.Minute)
		for synctest.Wait(); len(answers) > 0; {
			got = append(got, <-answers)
		}
		return got
	}
}

func TestAWatchSendsOnlyChangesAndIdlesBetween(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := smallCell(t)
		b.events = []*api.EventStatus{{Message: "old"}, {Message: "last"}}
		tasks := b.watching(&api.QueryRequest{Kind: "tasks", Name: "ann/sweep", Columns: "state, exit_code"})
		want := func(next func() []string, answers ...string) {
			t.Helper()
			if got := next(); !slices.Equal(got, answers) {
				t.Fatalf("got %q, want %q", got, answers)
			}
		}
		want(tasks, "succeeded|0 failed|3 running|")
		events := b.watching(&api.QueryRequest{Kind: "events", Columns: "message", Limit: 1})
		want(events, "last")
		b.events = append(b.events, &api.EventStatus{Message: "a"}, &api.EventStatus{Message: "b"})
		b.start(spec(cell.JobSpec_BATCH, "other", 1, 1, cell.MiB), 1, 0)
		want(events, "a b")
		if want(tasks); b.endings != 1 {
			t.Errorf("the answer was worked out %d times, though its job did not change", b.endings)
		}
		b.exit("ann/sweep", 2, 1)
		want(tasks, "succeeded|0 failed|3 failed|1")
		want(events)

		b.start(spec(cell.JobSpec_BATCH, "young", 1, 1, cell.MiB), 1, 0)
		young := b.watching(&api.QueryRequest{Kind: "tasks", Where: `job == "ann/young" && now - started < 90s`})
		want(young, "young/0")
		want(young, "")
	})
}

func TestQueriesTogetherKeepToTheirShareAndSmallOnesDoNotWait(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		budget, start, perMillisecond := &Budget{}, time.Now(), uint64(0)
		lastID := func() uint64 { return perMillisecond * uint64(time.Since(start).Milliseconds()) }
		// work returns how long the work was held up.
		work := func(length time.Duration) time.Duration {
			began := time.Now()
			m := &meter{budget: budget, lastID: lastID, since: began}
			for range length / slice {
				if time.Sleep(slice); m.pace(t.Context()) != nil {
					t.Error("the work was cut off")
				}
			}
			return time.Since(began) - length
		}
		if held := work(3 * burst); held != 0 {
			t.Errorf("a long query waited %v in a calm cell", held)
		}
		time.Sleep(time.Minute)
		perMillisecond = 50
		if held := work(burst / 2); held != 0 {
			t.Errorf("a first query waited %v", held)
		}
		for range 1000 {
			budget.spend(longestCharge, lastID)
		}
		if held := work(headStart / 2); held != 0 {
			t.Errorf("a small query waited %v", held)
		}
		if held := work(2 * headStart); held < time.Second {
			t.Errorf("a large query waited only %v for the debts of others", held)
		}
	})
}

// BenchmarkMillionTasks asks about 10,000 machines that run a million tasks of a thousand jobs. With -short there is a tenth of each.
func BenchmarkMillionTasks(b *testing.B) {
	machines := 10_000
	if testing.Short() {
		machines /= 10
	}
	bed := newBed(b, machines)
	for job := range machines / 10 {
		bed.start(spec([]cell.JobSpec_Kind{cell.JobSpec_SERVICE, cell.JobSpec_BATCH}[job%2], fmt.Sprint("job", job), 1000, 100+int64(job%400), cell.GiB), 1000, job*1009)
	}
	bed.cell = nil
	for _, c := range []struct {
		name    string
		request *api.QueryRequest
	}{
		{"pending", &api.QueryRequest{Kind: "tasks", Where: `band == "production" && state == "pending"`}},
		{"one machine", &api.QueryRequest{Kind: "tasks", Where: `machine == "m7"`}},
		{"name and reason", &api.QueryRequest{Kind: "tasks", Where: `name.endsWith("7/999") || reason.contains("memory")`}},
		{"usage", &api.QueryRequest{Kind: "tasks", Where: `used.ram > 0.995 * requested.ram && started < now - 990h`}},
		{"interpreted", &api.QueryRequest{Kind: "tasks", Where: `int(attrs.rack) % 1000 == 7`}},
		{"groups", &api.QueryRequest{Kind: "tasks", GroupBy: "band, attrs.zone", Sum: "requested.cpu"}},
		{"top", &api.QueryRequest{Kind: "tasks", Sort: "-used.cpu", Limit: 100}},
		{"wasteful jobs", &api.QueryRequest{Kind: "jobs", Sort: "-wasted.ram", Limit: 10}},
		{"full machines", &api.QueryRequest{Kind: "machines", Where: `attrs.zone == "a" && ram_fraction > 90%`}},
		{"one job", &api.QueryRequest{Kind: "tasks", Name: "ann/job7"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			before := processorTime(b)
			for b.Loop() {
				if _, err := bed.ask(c.request); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric((processorTime(b)-before).Seconds()*1000/float64(b.N), "cpu-ms/op")
		})
	}
}

// processorTime includes the garbage collector's, and leaves out what other programs take.
func processorTime(b *testing.B) time.Duration {
	var used syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &used); err != nil {
		b.Fatal(err)
	}
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
