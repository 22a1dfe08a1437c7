// Package workload describes a benchmark's work in terms that Borgcell and its peers can all be given.
package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// The size of a simulated machine, and of the usual task.
const (
	MachineMillis, MachineMiB = 32_000, 128 << 10
	TaskMillis, TaskMiB       = 100, 128
	TasksPerMachine           = MachineMillis / TaskMillis
	TasksPerJob               = 100
)

// Varied jobs each keep off some of the racks. There are 15,504 ways to choose those.
const (
	Racks         = 20
	RacksAvoided  = 5
	MaxVariedJobs = 10_000
)

// Job is a number of identical tasks.
type Job struct {
	Name        string
	Service     bool
	Tasks       int
	Millis, MiB int
	AvoidRacks  []string
	Argv        []string
	// Scheduler is the outside one that places it, if any.
	Scheduler string
}

// Small returns a batch job of the usual tasks.
func Small(name string, tasks int) Job {
	return Job{Name: name, Tasks: tasks, Millis: TaskMillis, MiB: TaskMiB, Argv: []string{"/bin/true"}}
}

// Copies returns that many jobs, with numbers after their names.
func (j Job) Copies(count int) []Job {
	jobs := slices.Repeat([]Job{j}, count)
	for i := range jobs {
		jobs[i].Name = fmt.Sprint(j.Name, "-", i)
	}
	return jobs
}

// Split returns jobs like j, of at most TasksPerJob, that have its tasks between them.
func (j Job) Split() []Job {
	jobs := j.Copies((j.Tasks + TasksPerJob - 1) / TasksPerJob)
	for i := range jobs {
		jobs[i].Tasks = min(TasksPerJob, j.Tasks-i*TasksPerJob)
	}
	return jobs
}

// Vary gives each of up to MaxVariedJobs a shape and a constraint that no other has, and the same every time.
func Vary(jobs []Job) {
	random, taken := rand.New(rand.NewPCG(1, 1)), map[[RacksAvoided]int]bool{}
	for i := range jobs {
		// The two moduli have no common factor, so a pair comes again only after their product.
		jobs[i].Millis, jobs[i].MiB = 50+i*37%451, 64+i*101%961
		var avoided [RacksAvoided]int
		for fresh := false; !fresh; fresh = !taken[avoided] {
			copy(avoided[:], random.Perm(Racks))
			slices.Sort(avoided[:])
		}
		taken[avoided] = true
		for _, rack := range avoided {
			jobs[i].AvoidRacks = append(jobs[i].AvoidRacks, Rack(rack))
		}
	}
}

// Rack returns the rack of the machine with that number.
func Rack(machine int) string { return fmt.Sprint("r", machine%Racks) }

// Tasks counts the tasks of all the jobs.
func Tasks(jobs []Job) (count int) {
	for _, job := range jobs {
		count += job.Tasks
	}
	return count
}

// Placing is jobs to be placed on simulated machines.
type Placing struct {
	Masters, Machines, Clients int
	// Racked machines have an attribute, rack.
	Racked bool
	// Standing is placed before the clock starts.
	Standing, Jobs []Job
}

// Share has each of some workers take the next of count items, until none is left or one fails.
func Share(ctx context.Context, workers, count int, do func(ctx context.Context, worker, item int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for worker := range workers {
		group.Go(func() (err error) {
			for item := int(taken.Add(1)) - 1; err == nil && item < count; item = int(taken.Add(1)) - 1 {
				err = do(ctx, worker, item)
			}
			return err
		})
	}
	return group.Wait()
}
