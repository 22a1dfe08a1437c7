package query

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// bed is a cell with no master. It stands in for the master's API too.
type bed struct {
	testing.TB
	cell  *state.Cell
	view  *state.View
	usage map[string]*cell.Usage
	ended []*cell.Placement
	// events is oldest first.
	events []*api.EventStatus
	// These count what queries have asked for.
	whys, usages, endings int
}

func newBed(tb testing.TB, machines int) *bed {
	b := &bed{TB: tb, cell: state.New(), view: state.NewView(state.New(), &api.Position{}), usage: map[string]*cell.Usage{}}
	b.do(func(tx *state.Tx) error {
		tx.Found("local", identity.Identity{Name: "ann"})
		for i := range machines {
			info := &cell.MachineInfo{Arch: "amd64", Capacity: &cell.Resources{CpuMillis: 64_000, RamBytes: 256 * cell.GiB}, Attrs: map[string]string{"zone": string(rune('a' + i%3)), "rack": fmt.Sprint(i / 2)}}
			if err := tx.Register(fmt.Sprint("m", i), "key", "host:1", info); err != nil {
				return err
			}
		}
		return nil
	})
	return b
}

func (b *bed) do(command func(*state.Tx) error) {
	b.Helper()
	tx := b.cell.Begin(time.Now())
	if err := tx.Run("ann", command); err != nil {
		b.Fatal(err)
	}
	b.view.Publish(tx.Commit(), &api.Position{})
}

// start submits a job and runs its first tasks, on machines in turn from one. Task i uses i%100+1 hundredths of what it asks for.
func (b *bed) start(spec *cell.JobSpec, running uint32, from int) {
	b.Helper()
	spec = spec.WithDefaults("ann")
	b.do(func(tx *state.Tx) error {
		if _, err := tx.Submit(&api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}}); err != nil {
			return err
		}
		job := tx.JobNamed(spec.JobName())
		for index := range running {
			m := tx.Machine(fmt.Sprint("m", (from+int(index))%tx.MachineCount()))
			tx.Place(state.Claim{JobID: job.Id, Version: job.Version, Index: index, Machine: m.Name})
			p := job.Placement(index)
			if p == nil {
				return fmt.Errorf("task %d was not placed", index)
			}
			tx.Report(m, p.Id, &cell.Progress{Phase: cell.Progress_RUNNING, Pid: 7, StartedMs: time.Now().Add(-time.Duration(index%1000) * time.Hour).UnixMilli()})
			if b.usage[m.Name] == nil {
				b.usage[m.Name] = &cell.Usage{}
			}
			u, part := b.usage[m.Name], int64(index%100+1)
			u.PlacementIds, u.CpuMillis, u.RamBytes = append(u.PlacementIds, p.Id), append(u.CpuMillis, spec.Resources.CpuMillis*part/100), append(u.RamBytes, spec.Resources.RamBytes*part/100)
		}
		return nil
	})
}

func (b *bed) exit(job string, index uint32, code int32) {
	b.do(func(tx *state.Tx) error {
		p := proto.CloneOf(tx.JobNamed(job).Placement(index))
		p.Progress = &cell.Progress{Phase: cell.Progress_ENDED, StartedMs: p.Progress.StartedMs, Exit: &cell.Exit{Code: &code, AtMs: time.Now().UnixMilli(), Reason: fmt.Sprint("exit ", code)}}
		tx.Report(tx.Machine(p.Machine), p.Id, p.Progress)
		b.ended = append(b.ended, p)
		return nil
	})
}

func (b *bed) source() Source {
	return Source{
		View: b.view, API: b,
		Tasks: func(_ context.Context, name string) (ranges []Range, err error) {
			b.eachJob(func(_ *state.Cell, job *state.Job) {
				if name == "" || name == job.Name {
					ranges = append(ranges, Range{job.Name, 0, job.Replicas})
				}
			})
			return ranges, nil
		},
		Ended: func(_ context.Context, _ *api.Position, job *cell.Job, first, last uint32) (ended []*cell.Placement, err error) {
			b.endings++
			for _, p := range b.ended {
				if p.JobId == job.Id && first <= p.Index && p.Index <= last {
					ended = append(ended, p)
				}
			}
			return ended, nil
		},
		Usage: func(_ context.Context, machines []string) map[string]*cell.Usage {
			b.usages += len(machines)
			return b.usage
		},
		Events: func(_ context.Context, _ *api.ListEventsRequest, each func(string, *api.EventStatus) bool) error {
			var events []*api.EventStatus
			b.view.Read(func(*state.Cell) { events = b.events })
			for i := len(events) - 1; i >= 0 && each(fmt.Sprintf("%09d", i), events[i]); i-- {
			}
			return nil
		},
	}
}

// eachJob goes in the order of submission.
func (b *bed) eachJob(visit func(*state.Cell, *state.Job)) {
	b.view.Read(func(c *state.Cell) {
		for _, job := range slices.SortedFunc(c.Jobs(), func(a, b *state.Job) int { return cmp.Compare(a.Id, b.Id) }) {
			visit(c, job)
		}
	})
}

// Invoke answers Why.
func (b *bed) Invoke(_ context.Context, _ string, request, reply any, _ ...grpc.CallOption) error {
	b.whys++
	reply.(*api.Explanation).Summary = "no room for " + request.(*api.WhyRequest).Job
	return nil
}

// NewStream lists jobs or machines.
func (b *bed) NewStream(_ context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	jobs, machines := &api.JobPage{}, &api.MachinePage{}
	if method == api.Master_ListJobs_FullMethodName {
		b.eachJob(func(c *state.Cell, job *state.Job) { jobs.Jobs = append(jobs.Jobs, views.Job(c, job)) })
		return &onePage{page: jobs}, nil
	}
	b.view.Read(func(c *state.Cell) {
		for m := range c.Machines() {
			machines.Machines = append(machines.Machines, views.Machine(m, b.usage[m.Name]))
		}
	})
	return &onePage{page: machines}, nil
}

type onePage struct {
	grpc.ClientStream
	page proto.Message
}

func (*onePage) SendMsg(any) error { return nil }
func (*onePage) CloseSend() error  { return nil }

func (s *onePage) RecvMsg(into any) error {
	if s.page == nil {
		return io.EOF
	}
	proto.Merge(into.(proto.Message), s.page)
	s.page = nil
	return nil
}

// ask returns an answer's pages as one.
func (b *bed) ask(request *api.QueryRequest) (*api.QueryPage, error) {
	var rows []*api.QueryRow
	var last *api.QueryPage
	err := Run(b.Context(), b.source(), request, func(page *api.QueryPage) error {
		rows = append(rows, page.Rows...)
		page.Rows, last = rows, page
		return nil
	})
	return last, err
}

// render writes each row's values, or else its key.
func render(page *api.QueryPage) string {
	var rows []string
	for _, shown := range page.GetRows() {
		var cells []string
		for i, v := range shown.Values {
			cells = append(cells, page.Columns[i].Format(v))
		}
		if cells == nil {
			cells = []string{shown.Key}
		}
		rows = append(rows, strings.ReplaceAll(strings.Join(cells, "|"), "ann/", ""))
	}
	return strings.Join(rows, " ")
}

func spec(kind cell.JobSpec_Kind, name string, replicas uint32, cpuMillis, ramBytes int64) *cell.JobSpec {
	return &cell.JobSpec{Kind: kind, Name: name, Shell: "true", Replicas: &replicas, Resources: &cell.Resources{CpuMillis: cpuMillis, RamBytes: ramBytes}}
}
