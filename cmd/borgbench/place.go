//go:build linux

package main

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgbench/internal/peers"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

const (
	usualClients = 8
	// maxCount keeps products of counts from overflowing.
	maxCount = 10_000_000
	// A peer places about this much in half a minute.
	peerTasks, peerJobs = 10_000, 2000
)

// floodOptions size the work whose placement is timed.
type floodOptions struct {
	Machines int `json:"machines"`
	Jobs     int `json:"jobs"`
	Tasks    int `json:"tasks_per_job"`
	Clients  int `json:"clients"`
}

func (o *floodOptions) declare(flags *pflag.FlagSet, machines int) {
	flags.IntVar(&o.Machines, "machines", machines, "how many machines")
	flags.IntVar(&o.Jobs, "jobs", 1000, "how many jobs are timed")
	flags.IntVar(&o.Tasks, "tasks", workload.TasksPerJob, "how many tasks in each of them")
	flags.IntVar(&o.Clients, "clients", usualClients, "how many clients submit them, each over its own connection")
}

// check sees that the jobs fit beside that many other tasks of the usual size.
func (o *floodOptions) check(others int) error {
	if counts := []int{o.Machines, o.Jobs, o.Tasks, o.Clients}; slices.Min(counts) < 1 || slices.Max(counts) > maxCount {
		return exit.Errorf(exit.Usage, "the counts are from 1 to %d", maxCount)
	}
	if o.Jobs*o.Tasks+others > o.Machines*workload.TasksPerMachine {
		return exit.Errorf(exit.Usage, "that many tasks do not fit: a machine holds %d", workload.TasksPerMachine)
	}
	return nil
}

func (o *floodOptions) jobs() []workload.Job { return workload.Small("job", o.Tasks).Copies(o.Jobs) }

type placeOptions struct {
	floodOptions
	Masters   int    `json:"masters"`
	Kind      string `json:"kind"`
	Varied    bool   `json:"varied"`
	Full      int    `json:"percent_full"`
	Scheduler string `json:"scheduler,omitempty"`
}

type placeResult struct {
	placeOptions
	placement
	versus
}

func placeCommand(r *rig) *cobra.Command {
	var o placeOptions
	command := &cobra.Command{
		Use:   "place",
		Short: "Time jobs from submitted to durably placed",
		Long: `Time jobs from submitted to durably placed.

The machines are simulated, have 32 cores and 128GiB, and are polled meanwhile. Each job is a request
of its own, and each task asks for 0.1 cores and 128MiB. The clock starts before the first request.
It is read when the API has shown every task placed, and again when the machines have reported them
all running. Jobs are watched 200 at a time, in the order in which they were acknowledged, so the
watch costs little and does not lag. The masters' CPU, memory and conflicts are those up to the second.

With --varied the machines are in 20 racks. Each job keeps off 5, and asks for 0.05 to 0.5 cores
and 64MiB to 1GiB. No two jobs have the same racks or the same shape. With --full, tasks of half
a machine each are placed first, at the same priority. For many small requests, try
--jobs 20000 --tasks 1 --clients 50.

Nomad and Kubernetes have the same machines, with no agents, and the same tasks beforehand. They
are timed on the first jobs, up to 10,000 tasks or 2,000 jobs, unless --full-peers is given. A job
on Kubernetes is a ReplicaSet, or a bare pod if it has one task. For --masters it has that many
etcd members, and Nomad that many servers.`,
		Args:        cobra.NoArgs,
		Annotations: appliesTo(peers.Nomad, peers.Kubernetes),
		RunE: func(command *cobra.Command, _ []string) error {
			work, err := o.work()
			if err != nil {
				return err
			}
			return report(command.Context(), r, func(ctx context.Context) (placeResult, error) { return o.measure(ctx, r, work) })
		},
	}
	flags := command.Flags()
	o.declare(flags, 5000)
	flags.IntVar(&o.Masters, "masters", 1, "how many masters")
	flags.StringVar(&o.Kind, "kind", "batch", "batch or service")
	flags.BoolVar(&o.Varied, "varied", false, "give every job a different shape and constraint")
	flags.IntVar(&o.Full, "full", 0, "the `PERCENT` of the cell's CPU and memory that is taken beforehand")
	flags.StringVar(&o.Scheduler, "scheduler", "", "have this `PROGRAM`, an outside scheduler, place the jobs; it is run with a scheduler's credentials and no arguments")
	r.declareProfile(flags)
	return command
}

func (o *placeOptions) work() (work workload.Placing, err error) {
	switch err := o.check(0); {
	case err != nil:
		return work, err
	case o.Kind != "batch" && o.Kind != "service" || o.Masters < 1 || o.Full < 0 || o.Full > 99:
		return work, exit.Errorf(exit.Usage, "--kind is batch or service, --masters is at least 1, and --full is from 0 to 99")
	case o.Varied && (o.Jobs > workload.MaxVariedJobs || o.Machines < workload.Racks):
		return work, exit.Errorf(exit.Usage, "--varied takes at most %d jobs, and at least %d machines", workload.MaxVariedJobs, workload.Racks)
	}
	job, halves := workload.Small("job", o.Tasks), workload.Small("standing", 2*o.Machines*o.Full/100)
	job.Service, halves.Service = o.Kind == "service", o.Kind == "service"
	if o.Scheduler != "" {
		job.Scheduler = outsideScheduler
	}
	halves.Millis, halves.MiB = workload.MachineMillis/2, workload.MachineMiB/2
	work = workload.Placing{Masters: o.Masters, Machines: o.Machines, Clients: o.Clients, Racked: o.Varied, Standing: halves.Split(), Jobs: job.Copies(o.Jobs)}
	if o.Varied {
		workload.Vary(work.Jobs)
	}
	free := o.Machines*workload.MachineMillis - halves.Tasks*halves.Millis
	for _, job := range work.Jobs {
		if free -= job.Tasks * job.Millis; free < 0 {
			return work, exit.Errorf(exit.Usage, "that many tasks do not fit: a machine has %d cores", workload.MachineMillis/1000)
		}
	}
	return work, nil
}

func (o *placeOptions) measure(ctx context.Context, r *rig, work workload.Placing) (result placeResult, err error) {
	result.placeOptions = *o
	result.placement, err = inCell(ctx, r, func(ctx context.Context, bed *testbed.Cell) (placement, error) {
		masters, err := prepare(ctx, r, bed, work)
		if err == nil && o.Scheduler != "" {
			err = startScheduler(ctx, bed, o.Scheduler)
		}
		if err != nil {
			return placement{}, err
		}
		return timePlacement(ctx, masters, "place", work.Jobs, work.Clients)
	})
	if err == nil {
		share, size := r.shareOfJobs(work, min(peerJobs, max(1, peerTasks/o.Tasks)))
		result.versus, err = r.compare(ctx, peers.Work{Place: share}, size, rateScore("placed_per_s", result.PlacedPerSecond))
	}
	return result, err
}

// prepare does all of the work that comes before the clock starts.
func prepare(ctx context.Context, r *rig, bed *testbed.Cell, work workload.Placing) (*observer, error) {
	o, err := observeMasters(ctx, r, bed, work.Masters)
	if err == nil {
		err = imposeQuota(ctx, bed.Client)
	}
	if err == nil {
		err = addMachines(ctx, bed, work.Machines, work.Racked)
	}
	if err == nil {
		err = o.awaitPolls(ctx, work.Machines)
	}
	if err == nil {
		err = establish(ctx, bed, work.Standing)
	}
	return o, err
}

// imposeQuota sets a batch limit that no benchmark reaches. Without one, an admin's jobs would skip the check.
func imposeQuota(ctx context.Context, master api.MasterClient) error {
	limits := &cell.Limits{RamBytes: new(cell.MaxSize)}
	return persist(ctx, func(id string) error {
		_, err := master.SetQuota(ctx, &api.SetQuotaRequest{RequestId: id, Owner: "admin", Band: cell.Batch.String(), Limits: limits})
		return err
	})
}

// awaitPolls returns once all the machines are up, and the masters have had as many answers.
func (o *observer) awaitPolls(ctx context.Context, machines int) error {
	return pollUntil(ctx, func() (bool, error) {
		counted, err := o.scrape(ctx)
		return int(counted.sum("borg_machines", `state="up"`)) == machines && int(counted.sum("borg_polls_total", "")) >= machines, err
	})
}

type placement struct {
	PlacedSeconds   float64 `json:"placed_s"`
	PlacedPerSecond float64 `json:"placed_per_s"`
	RunningSeconds  float64 `json:"running_s"`
	// Running counts all of the cell's tasks, at the end.
	Running int `json:"tasks_running"`
	cost
}

func timePlacement(ctx context.Context, o *observer, part string, jobs []workload.Job, clients int) (placement, error) {
	f, err := newFlood(ctx, o.bed, jobs, clients)
	if err != nil {
		return placement{}, err
	}
	var placed, running time.Duration
	spent, err := o.during(ctx, part, func() (err error) {
		start := time.Now()
		if placed, err = f.place(ctx); err == nil {
			err = awaitEach(ctx, o.bed.Client, f.specs, isRunning)
		}
		running = time.Since(start)
		return err
	})
	if err != nil {
		return placement{}, err
	}
	tasks, err := countTasks(ctx, o.bed.Client, "")
	return placement{
		PlacedSeconds: round(placed.Seconds(), 3), PlacedPerSecond: round(float64(workload.Tasks(jobs))/placed.Seconds(), 0),
		RunningSeconds: round(running.Seconds(), 3), Running: tasks.running, cost: spent,
	}, err
}
