package whatif

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/simulation"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/cell/jobfile"
	"borgcell/constraints"
	"borgcell/state"
)

const admin = "admin"

// bed is a cell whose machines m0, m1, ... have the same size, and take turns in the zones a, b and c.
type bed struct {
	testing.TB
	*simulation.World
}

func newBed(t testing.TB, machines int, cores int64, jobs string) bed {
	b := bed{t, simulation.New(state.New(), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), simulation.Real, 1)}
	b.do(func(tx *state.Tx) error {
		tx.Found("local", identity.Identity{Name: admin})
		for i := range machines {
			b.check(tx.Register(fmt.Sprint("m", i), "key", "here", &cell.MachineInfo{
				Capacity: &cell.Resources{CpuMillis: cores * 1000, RamBytes: cores * 4 * cell.GiB}, PortLow: 20000, PortHigh: 21000,
				Attrs: map[string]string{"zone": string(rune('a' + i%3))},
			}))
		}
		return tx.SetTeam(&api.SetTeamRequest{Name: "ann"})
	})
	b.up(jobs)
	return b
}

func (b bed) check(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b bed) do(command func(*state.Tx) error) { b.check(b.Do(admin, command)) }

// file gives jobs a name as their first argument, and a command.
func (b bed) file(jobs string) []*api.SubmitRequest {
	const prelude = `
def svc(name, **rest): service(name = name, command = "true", **rest)
def job(name, **rest): batch(name = name, command = "true", **rest)
`
	if jobs == "" {
		return nil
	}
	file, err := jobfile.Read("test.borg", strings.NewReader(prelude+jobs+"\n"), jobfile.Options{CheckCEL: constraints.Check})
	b.check(err)
	for i, spec := range file.Spec.Jobs {
		file.Spec.Jobs[i] = spec.WithDefaults(admin)
		b.check(file.Spec.Jobs[i].Cron.PinZone())
	}
	return []*api.SubmitRequest{{File: file.Spec, AllowDisruption: true}}
}

func (b bed) submit(jobs string) {
	for _, request := range b.file(jobs) {
		b.do(func(tx *state.Tx) error {
			_, err := tx.Submit(request)
			return err
		})
	}
}

func (b bed) up(jobs string) {
	b.submit(jobs)
	b.check(b.Settle(b.Context()))
}

func (b bed) ask(ctx context.Context, request *api.WhatIfRequest) (*api.WhatIfReply, error) {
	c := b.Cell.Clone()
	reply, err := Answer(ctx, c, Question{WhatIfRequest: request, User: admin, Now: b.Now})
	b.check(c.Verify())
	return reply, err
}

// digest puts the gist of a reply in lines.
func digest(reply *api.WhatIfReply) string {
	var lines []string
	for _, f := range reply.Jobs {
		line := fmt.Sprintf("%s %s %d+%d", f.Job, f.Verdict, f.Placed, f.Pending)
		if f.More != nil {
			line += fmt.Sprintf(" more %d/%d", f.More.WithoutEvicting, f.More.ByEvicting)
		}
		lines = append(lines, line)
	}
	for _, d := range reply.Displaced {
		fates := map[string]int{}
		for _, task := range d.Tasks {
			fates[task.Fate]++
		}
		lines = append(lines, fmt.Sprint(d.Job, " ", strings.TrimSpace(d.Cause+" "+d.EvictedFor), " ", strings.TrimPrefix(fmt.Sprint(fates), "map")))
	}
	for _, o := range reply.Outages {
		lines = append(lines, fmt.Sprintf("%s down %d then %d", o.Job, o.AtWorst, o.AtEnd))
	}
	if reply.PendingBefore > 0 {
		lines = append(lines, fmt.Sprint(reply.PendingBefore, " before"))
	}
	return strings.ReplaceAll(strings.Join(lines, "; "), "admin/", "")
}

// Each cell has three machines of four cores.
func TestAnswers(t *testing.T) {
	const inA = `constraints = ['attrs.zone == "a"']`
	zoneA, m0 := []string{`attrs.zone == "a"`}, []string{"m0"}
	for name, c := range map[string]struct {
		cell, up    string
		drain, lose []string
		want, says  string
	}{
		"a job fits": {
			cell: `job("low", cpu = 1, replicas = 6)`, up: `svc("web", cpu = 1, replicas = 2)`,
			want: "web fits 2+0 more 4/10",
		},
		"a victim finds room again": {
			cell: `job("low", cpu = 3, prefer = {'attrs.zone == "a"': 9})`, up: `svc("web", cpu = 2, ` + inA + `)`,
			want: "web fits 1+0 more 1/1; low evicted web [placed:1]",
		},
		"work that was pending is not blamed": {
			cell: `job("low", cpu = 4, replicas = 10)`, up: `svc("web", cpu = 1)`,
			want: "web fits 1+0 more 3/11; low evicted web [pending:1]; 7 before",
		},
		"a job is too large": {
			up: `svc("web", cpu = 5)`, want: "web no_room 0+1 more 0/0", says: "3 machines have less than 5 cpu in all",
		},
		"a gang is evicted whole": {
			cell: `job("mpi", cpu = 4, replicas = 3, gang = True)`, up: `svc("web", cpu = 1)`,
			want: "web fits 1+0 more 11/11; mpi evicted web [pending:3]", says: "there is room for only 2",
		},
		"a gang evicts nothing in vain": {
			cell: `job("low", cpu = 4, replicas = 3, priority = 0)`, up: `job("mpi", cpu = 4, replicas = 4, gang = True)`,
			want: "mpi no_room 0+4 more 0/3",
		},
		"an alloc takes its tasks with it": {
			cell: `alloc_set(name = "box", cpu = 4, ram = "1G", replicas = 3, priority = 100)` + "\n" + `job("in", alloc = "box", cpu = 1, replicas = 3)`, up: `svc("web", cpu = 1)`,
			want: "web fits 1+0 more 3/11; box evicted web [pending:1]; in evicted web [pending:1]",
		},
		"a rollout evicts for its surge": {
			cell: `svc("web", cpu = 2, ` + inA + `)` + "\n" + `job("low", cpu = 2, ` + inA + `)`, up: `svc("web", cpu = 2, env = {"V": "2"}, ` + inA + `)`,
			want: "web fits 1+0 more 0/1; low evicted web [placed:1]",
		},
		"a rollout with canaries and a long proof ends": {
			cell: `svc("web", cpu = 1, replicas = 4)`, up: `svc("web", cpu = 1, replicas = 4, env = {"V": "2"}, update = rollout(canaries = 1, healthy_for = "20m"))`,
			want: "web fits 4+0 more 8/8", says: "promoted",
		},
		"a rollout has no room": {
			cell: `svc("web", cpu = 1, replicas = 2)`, up: `svc("web", cpu = 5, replicas = 2)`,
			want: "web stuck 2+1 more 0/0", says: "No machine has taken the new task",
		},
		"a task grows in place": {
			cell: `svc("web", cpu = 2, ` + inA + `)` + "\n" + `job("low", cpu = 2, ` + inA + `)`, up: `svc("web", cpu = 3, ` + inA + `)`,
			want: "web fits 1+0 more 0/0; low evicted web [pending:1]",
		},
		"every machine": {
			cell: `job("low", cpu = 4, replicas = 3)`, up: `svc("agent", every_machine = True)`,
			want: "agent fits 3+0; low evicted agent [pending:3]",
		},
		"max_parallel is no want of room": {
			up: `job("array", cpu = 1, replicas = 100, max_parallel = 5)`, want: "array fits 5+95 more 7/7",
		},
		"a cron job runs once": {
			up: `job("tick", cpu = 3, replicas = 4, cron = "* * * * *")`, want: "tick partly 3+1 more 0/0", says: "one run that starts now",
		},
		"waiting is not simulated": {
			up: `job("first", cpu = 1)` + "\n" + `svc("web", cpu = 1, after = ["first"])`, want: "first fits 1+0 more 11/11; web waits 0+1 more 11/12",
		},
		"a zone is lost": {
			cell: `svc("web", cpu = 2, replicas = 3, max_unavailable = 0, spread = ["zone"])` + "\n" + `svc("agent", every_machine = True, cpu = 0.001)` + "\n" + `job("low", cpu = 1, replicas = 3)`, lose: zoneA,
			want: "web lost [pending:1]; low lost [pending:1]; agent lost [gone:1]; web down 1 then 1",
		},
		"what is lost evicts": {
			cell: `svc("web", cpu = 2, replicas = 3, spread = ["zone"], lost_after = "30d")` + "\n" + `job("low", cpu = 2, replicas = 3)`, lose: zoneA,
			want: "low evicted web [pending:1]; low lost [pending:1]; web lost [placed:1]",
		},
		"at_most_once is pinned by a loss": {
			cell: `svc("db", at_most_once = True, max_unavailable = 0, prefer = {'attrs.zone == "a"': 9})`, lose: zoneA,
			want: "db lost [pinned:1]; db down 1 then 1", says: "at_most_once",
		},
		"a volume is pinned by a drain": {
			cell: `svc("db", volumes = {"data": volume("data")}, prefer = {'attrs.zone == "a"': 9})`, drain: m0,
			want: "db deadline [pinned:1]", says: "cannot leave m0",
		},
		"a drain keeps the budget, and stops batch work at its deadline": {
			cell: `svc("web", cpu = 1, replicas = 3, max_unavailable = 0)` + "\n" + `job("low", cpu = 1, replicas = 3, max_per_machine = 1)` + "\n" + `job("tick", cron = "* * * * *", cpu = 2)`, drain: m0,
			want: "low deadline [pending:1]; web drained [placed:1]",
		},
		"changes combine": {
			up: `svc("web", cpu = 4, replicas = 3)`, drain: []string{"m0", "m1"}, lose: zoneA, want: "web partly 1+2 more 0/0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, 3, 4, c.cell)
			reply, err := b.ask(t.Context(), &api.WhatIfRequest{Submit: b.file(c.up), Drain: c.drain, Lose: c.lose})
			b.check(err)
			if got := digest(reply); got != c.want || !strings.Contains(strings.Join(strings.Fields(reply.String()), " "), c.says) || reply.Incomplete {
				t.Errorf("got  %s\nwant %s, and %q in\n%v", got, c.want, c.says, reply)
			}
		})
	}
}

func TestWhatIsUnderWayIsNotBlamedOnTheChange(t *testing.T) {
	b := newBed(t, 3, 4, `job("low", cpu = 4, replicas = 3)`)
	b.submit(`svc("earlier", cpu = 2)`)
	reply, err := b.ask(t.Context(), &api.WhatIfRequest{Submit: b.file(`svc("web", cpu = 2)`)})
	if got := digest(reply); err != nil || got != "web fits 1+0 more 0/4; 1 before" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestDrainingAMachineThatIsLostAlreadyMovesNothing(t *testing.T) {
	b := newBed(t, 2, 4, `svc("web", cpu = 3, replicas = 2)`)
	b.Lose([]*state.Machine{b.Cell.Machine("m0")})
	reply, err := b.ask(t.Context(), &api.WhatIfRequest{Drain: []string{"m0"}})
	if err != nil || len(reply.Displaced) > 0 || reply.PendingBefore != 1 {
		t.Errorf("got %s, %v", digest(reply), err)
	}
}

func TestQuotaRefusesAJobAndBoundsHowManyMoreFit(t *testing.T) {
	b := newBed(t, 3, 4, "")
	b.do(func(tx *state.Tx) error {
		limits := &cell.Limits{}
		limits.Set(cell.CPU, new(int64(5000)))
		_, err := tx.SetQuota(&api.SetQuotaRequest{Owner: "ann", Band: "production", Limits: limits})
		return err
	})
	if _, err := b.ask(t.Context(), &api.WhatIfRequest{Submit: b.file(`svc("web", owner = "ann", cpu = 1, replicas = 6)`)}); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("over quota: %v", err)
	}
	reply, err := b.ask(t.Context(), &api.WhatIfRequest{Submit: b.file(`svc("web", owner = "ann", cpu = 1, replicas = 2)`)})
	if b.check(err); reply.Jobs[0].More.GetWithinQuota() != 3 {
		t.Errorf("got %v", reply.Jobs[0].More)
	}
}

func TestReclaimedRoomCountsOnlyWhereItIsKnown(t *testing.T) {
	b := newBed(t, 1, 4, `svc("web", cpu = 4)`)
	for lent, want := range map[*cell.Resources]string{{CpuMillis: 2000}: "low fits 1+0 more 1/1", nil: "low no_room 0+1 more 0/0"} {
		b.Must(func(tx *state.Tx) { tx.Reclaim(tx.Machine("m0"), lent) })
		reply, err := b.ask(t.Context(), &api.WhatIfRequest{Submit: b.file(`job("low", cpu = 1)`)})
		if b.check(err); digest(reply) != want || (len(reply.Notes) > 0) != (lent == nil) {
			t.Errorf("with %v lent: %v", lent, reply)
		}
	}
}

func TestAnAnswerThatIsCutShortSaysSo(t *testing.T) {
	b := newBed(t, 3, 4, "")
	ctx, cancel := context.WithDeadline(t.Context(), time.Unix(0, 0))
	defer cancel()
	reply, err := b.ask(ctx, &api.WhatIfRequest{Submit: b.file(`svc("web")`)})
	if b.check(err); !reply.Incomplete || digest(reply) != "web unknown 0+1" {
		t.Errorf("got %v", reply)
	}
}

// BenchmarkAnswer has 100 tasks on each machine, which fill 90% of it. It includes the copy, as a master's answer does.
func BenchmarkAnswer(b *testing.B) {
	for _, machines := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprint(machines, "-machines"), func(b *testing.B) {
			bed := newBed(b, machines, 64, fmt.Sprintf(`
for i in range(%d):
    svc("s%%d" %% i, cpu = 0.576, replicas = 250, ports = ["http"])
    job("b%%d" %% i, cpu = 0.576, replicas = 250)`, machines/5))
			b.Run("records", func(b *testing.B) {
				for b.Loop() {
					bed.Cell.Records()
				}
			})
			for _, c := range []struct {
				name    string
				request *api.WhatIfRequest
			}{
				{"up", &api.WhatIfRequest{Submit: bed.file(fmt.Sprintf(`svc("web", cpu = 16, replicas = %d, ports = ["http"])`, machines/10))}},
				{"drain", &api.WhatIfRequest{Drain: []string{"m1"}}},
				{"lose-1%", &api.WhatIfRequest{Lose: []string{`machine.name.endsWith("00") || machine.name == "m0"`}}},
				{"lose-zone", &api.WhatIfRequest{Lose: []string{`attrs.zone == "a"`}}},
			} {
				b.Run(c.name, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						reply, err := Answer(b.Context(), bed.Cell.Clone(), Question{WhatIfRequest: c.request, User: admin, Now: bed.Now})
						if err != nil || reply.Incomplete {
							b.Fatal(err, reply.GetNotes())
						}
						b.ReportMetric(float64(reply.Totals.Tasks), "displaced")
					}
				})
			}
		})
	}
}
