//go:build linux

package faults_test

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"borgcell/cell/api"
)

// callTimeout is for calls to a cell that has no faults.
const callTimeout = 20 * time.Second

// answers is what one master says of the whole cell.
type answers struct {
	Leader   string
	Jobs     []*api.JobStatus
	Tasks    []*api.TaskStatus
	Machines []*api.MachineStatus
	Quotas   []*api.QuotaStatus
}

func (r *run) ask(master int) (a answers, err error) {
	ctx, cancel := context.WithTimeout(r.ctx, callTimeout)
	defer cancel()
	leader, err := r.leaderSeenBy(ctx, master)
	if err != nil {
		return a, err
	}
	a.Leader = leader.name
	way := r.admin[master]
	if a.Jobs, err = way.jobs(ctx, ""); err != nil {
		return a, err
	}
	if a.Tasks, err = way.placedTasks(ctx); err != nil {
		return a, err
	}
	if a.Machines, err = way.machines(ctx); err != nil {
		return a, err
	}
	for _, machine := range a.Machines {
		machine.Used = nil // It is sampled, not agreed.
	}
	a.Quotas, err = way.quotas(ctx, "")
	return a, err
}

// awaitConvergence waits until the work is done, the masters agree, and what they say is true.
func (r *run) awaitConvergence() {
	var agreed answers
	r.await("the cell converges", func() error {
		for i, master := range r.masters {
			said, err := r.ask(i)
			if err == nil && i == 0 {
				agreed, err = said, r.unsettled(said)
			}
			if err != nil {
				return fmt.Errorf("by %s: %w", master, err)
			}
			if !sameMessages(agreed.Jobs, said.Jobs) || !sameMessages(agreed.Tasks, said.Tasks) || !sameMessages(agreed.Machines, said.Machines) ||
				!sameMessages(agreed.Quotas, said.Quotas) || agreed.Leader != said.Leader {
				return disagreement{r.masters[0], master, agreed, said}
			}
			r.followLeader(i)
		}
		if r.leader.Load() == nil {
			return fmt.Errorf("%s no longer leads", agreed.Leader)
		}
		return nil
	})
	r.checkJobs(agreed.Jobs)
}

// keepEvidenceOfHang saves what each master says and what runs, and has the daemons end with their stacks in their logs.
func (r *run) keepEvidenceOfHang() {
	for i, master := range r.masters {
		said, err := r.ask(i)
		r.keep("answers-of-"+master.name, fmt.Sprintln("leader:", said.Leader, "error:", err)+lines(said.Machines)+lines(said.Tasks)+lines(said.Jobs))
	}
	r.keep("processes", lines(census()))
	var releases []func() error
	for _, d := range slices.Concat(r.masters, r.machines) {
		releases = append(releases, d.stop(syscall.SIGQUIT))
	}
	for _, release := range releases {
		r.must(release())
	}
}

// disagreement works out the difference, which is slow, only if it is shown.
type disagreement struct {
	one, other     *daemon
	said, answered answers
}

func (d disagreement) Error() string {
	return fmt.Sprintf("%s (-) and %s (+) disagree:\n%s", d.one, d.other, cmp.Diff(d.said, d.answered, protocmp.Transform()))
}

func (r *run) unsettled(said answers) error {
	for _, job := range said.Jobs {
		ended, runs := job.Ended != nil, job.Tasks.Running == job.Replicas && job.Tasks.Stopping == 0
		if !ended && (!runs || job.Kind == "batch" && job.Name != filler) {
			return fmt.Errorf("a job has not settled: %v", job)
		}
	}
	var listed, running []string
	allocated := map[string]int64{}
	for _, task := range said.Tasks {
		job, index := path.Split(task.Name)
		p := process{strings.TrimSuffix(job, "/"), index, task.Machine, int(task.Attempt), int(task.Pid)}
		listed = append(listed, p.String())
		allocated[p.machine] += cpuOf(p.job)
	}
	for _, p := range census() {
		running = append(running, p.String())
	}
	slices.Sort(listed)
	if slices.Sort(running); !slices.Equal(listed, running) {
		return fmt.Errorf("what is listed (-) is not what runs (+):\n%s", cmp.Diff(listed, running))
	}
	if len(said.Machines) != len(r.machines) {
		return fmt.Errorf("the machines are %v", said.Machines)
	}
	for _, machine := range said.Machines {
		if machine.State != "up" || machine.Allocated.GetCpuMillis() != allocated[machine.Name] ||
			slices.ContainsFunc(machine.Notes, func(note string) bool { return strings.HasPrefix(note, "takes no new tasks") }) {
			return fmt.Errorf("a machine whose tasks ask for %dm of CPU is %v", allocated[machine.Name], machine)
		}
	}
	return nil
}

// checkJobs compares the settled jobs with what clients were told.
func (r *run) checkJobs(jobs []*api.JobStatus) {
	var problems []string
	byName := map[string]*api.JobStatus{}
	for _, job := range jobs {
		if byName[job.Name] = job; r.promises.absent[job.Name] {
			problems = append(problems, job.Name+" was refused, and exists")
		}
	}
	for name, replicas := range r.promises.batches {
		if job := byName[name]; job == nil {
			problems = append(problems, "an acknowledged write is lost: there is no job "+name)
		} else if job.Tasks.Succeeded != replicas || job.Version != 1 {
			problems = append(problems, fmt.Sprintf("%s should have succeeded once, and is %v", name, job))
		}
	}
	for _, name := range []string{anchor, singleton, toggled, roamer, crasher, web, filler} {
		if job := byName[name]; job.GetState() != "running" || name == web && job.Replicas != r.promises.webReplicas {
			problems = append(problems, fmt.Sprintf("%s is not as its last acknowledged write left it: %v", name, job))
		}
	}
	if problems != nil {
		r.violatedBy(problems, "jobs", lines(jobs))
	}
}
