//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/miekg/dns"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

// queryPatience is after how long a query counts as lost.
const queryPatience = time.Second

type namesOptions struct {
	Machines int `json:"machines"`
	Tasks    int `json:"tasks"`
	Clients  int `json:"clients"`
	Flips    int `json:"flips"`
	window   time.Duration
}

type namesResult struct {
	namesOptions
	PerSecond     float64 `json:"queries_per_s"`
	Lost          int     `json:"queries_lost"`
	P50Millis     float64 `json:"query_p50_ms"`
	P99Millis     float64 `json:"query_p99_ms"`
	DropP50Millis float64 `json:"drop_p50_ms"`
	DropMaxMillis float64 `json:"drop_max_ms"`
}

func namesCommand(r *rig) *cobra.Command {
	var o namesOptions
	command := &cobra.Command{
		Use:   "names",
		Short: "Measure DNS: queries a second, and how soon an unhealthy task is dropped",
		Long: `Measure DNS: queries a second, and how soon an unhealthy task is dropped.

Services of 100 tasks with a port each run on simulated machines, which all have one address. Each client
asks the master over UDP, one query at a time, about a random task: a third each for the job's A, the
task's A and the task's SRV. Every answer is checked, and the first query for each job is in the window.

Then, under the same load, a task on a real borglet has its health check fail and pass in turn. A drop is
timed from the answer that fails the check until DNS first says that the task's name does not exist.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if min(o.Machines, o.Tasks, o.Clients, o.Flips) < 1 || o.window <= 0 {
				return exit.Errorf(exit.Usage, "--machines, --tasks, --clients, --flips and --window are more than 0")
			}
			if room := min(workload.MachineMillis/workload.TaskMillis, workload.MachineMiB/workload.TaskMiB); o.Tasks > o.Machines*room {
				return exit.Errorf(exit.Usage, "the tasks do not fit: a machine takes %d", room)
			}
			return repeat(command.Context(), r, func(ctx context.Context, bed *testbed.Cell) (namesResult, error) { return o.measure(ctx, r, bed) })
		},
	}
	flags := command.Flags()
	flags.IntVar(&o.Machines, "machines", 1000, "how many simulated machines")
	flags.IntVar(&o.Tasks, "tasks", 100_000, "how many tasks are running")
	flags.IntVar(&o.Clients, "clients", 16, "how many queries are open at once")
	flags.IntVar(&o.Flips, "flips", 20, "how often the task turns unhealthy")
	flags.DurationVar(&o.window, "window", 5*time.Second, "how long queries are counted")
	r.declareProfile(flags)
	return command
}

func (o *namesOptions) measure(ctx context.Context, r *rig, bed *testbed.Cell) (result namesResult, err error) {
	result.namesOptions = *o
	load := queryLoad{server: api.ShiftPort(bed.Admin.Masters[0], api.DNSPortOffset), clients: o.Clients, jobs: specsOf(services("named", o.Tasks).Split())}
	for _, spec := range load.jobs {
		spec.Ports = []*cell.Port{{Name: "http"}}
	}
	masters, err := prepare(ctx, r, bed, workload.Placing{Masters: 1, Machines: o.Machines})
	if err == nil {
		err = submitAll(ctx, bed.Client, load.jobs, usualClients)
	}
	if err == nil {
		err = awaitEach(ctx, bed.Client, load.jobs, isRunning)
	}
	if err != nil {
		return result, err
	}
	var answered, drops []time.Duration
	if _, err := masters.during(ctx, "names", func() (err error) {
		start := time.Now()
		answered, result.Lost, err = load.during(ctx, func(ctx context.Context) error { return sleep(ctx, o.window) })
		result.PerSecond = round(float64(len(answered))/time.Since(start).Seconds(), 0)
		return err
	}); err != nil {
		return result, err
	}
	patient, err := startPatient(ctx, bed, load.server)
	if err != nil {
		return result, err
	}
	defer patient.close()
	if _, _, err := load.during(ctx, func(ctx context.Context) (err error) {
		drops, err = patient.timeDrops(ctx, o.Flips)
		return err
	}); err != nil || len(answered) == 0 {
		return result, errors.Join(errors.New("DNS could not be measured"), err)
	}
	result.P50Millis, result.P99Millis = percentileMillis(answered, 50), percentileMillis(answered, 99)
	result.DropP50Millis, result.DropMaxMillis = percentileMillis(drops, 50), percentileMillis(drops, 100)
	return result, nil
}

// queryLoad is clients that ask a name server about jobs as fast as it answers.
type queryLoad struct {
	server  string
	clients int
	jobs    []*cell.JobSpec
}

// during keeps up the load while work runs, and returns how long each answer took.
func (l queryLoad) during(ctx context.Context, work func(context.Context) error) (answered []time.Duration, lost int, err error) {
	group, ctx := errgroup.WithContext(ctx)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	times, losses := make([][]time.Duration, l.clients), make([]int, l.clients)
	for client := range l.clients {
		group.Go(func() (err error) {
			times[client], losses[client], err = l.ask(ctx)
			return err
		})
	}
	group.Go(func() error {
		defer stop()
		return work(ctx)
	})
	err = group.Wait()
	for _, count := range losses {
		lost += count
	}
	return slices.Concat(times...), lost, err
}

func (l queryLoad) ask(ctx context.Context) (answered []time.Duration, lost int, err error) {
	client := &dns.Client{Timeout: queryPatience}
	connection, err := client.Dial(l.server)
	if err != nil {
		return nil, 0, err
	}
	defer connection.Close()
	for turn := 0; ctx.Err() == nil; turn++ {
		job := l.jobs[rand.N(len(l.jobs))]
		question := dns.Question{Name: job.Name + ".admin.local.borg.", Qtype: dns.TypeA, Qclass: dns.ClassINET}
		if turn%3 > 0 {
			question.Name = fmt.Sprint(rand.N(job.GetReplicas()), ".", question.Name)
		}
		if turn%3 > 1 {
			question.Name, question.Qtype = "_http._tcp."+question.Name, dns.TypeSRV
		}
		switch reply, took, err := client.ExchangeWithConn(&dns.Msg{MsgHdr: dns.MsgHdr{Id: uint16(turn)}, Question: []dns.Question{question}}, connection); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			lost++
		case err != nil:
			return nil, 0, err
		case len(reply.Answer) != 1 || reply.Answer[0].Header().Rrtype != question.Qtype:
			return nil, 0, fmt.Errorf("a wrong answer:\n%s", reply)
		default:
			answered = append(answered, took)
		}
	}
	return answered, lost, nil
}
