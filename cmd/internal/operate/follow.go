package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cmd/internal/exit"
)

const (
	progressInterval = 100 * time.Millisecond
	// Pending tasks are explained once none has been placed for this long, and then checked on less often.
	explainAfter    = 2 * time.Second
	explainInterval = 10 * time.Second
	// mostNamed bounds how many jobs are explained, or listed in a timeout.
	mostNamed = 5
)

// FollowChanges shows the progress of a submission until its services are up,
// its batch jobs have ended and its pruned jobs have stopped.
func (s *Session) FollowChanges(ctx context.Context, changes []*api.JobChange) error {
	return s.follow(ctx, goalsOf(changes), followOptions{})
}

// Wait returns when all the jobs, given by full name, have reached the stage, or when one never will.
func (s *Session) Wait(ctx context.Context, jobs []string, stage Stage) error {
	return s.follow(ctx, sameGoal(jobs, stage.goal), followOptions{failFast: true})
}

// WaitStopped returns when nothing is left running of the jobs, given by full name.
func (s *Session) WaitStopped(ctx context.Context, jobs []string) error {
	return s.follow(ctx, sameGoal(jobs, stopped), followOptions{})
}

// WaitEnded returns the last status of a batch job. It says nothing, unless the job stays pending.
func (s *Session) WaitEnded(ctx context.Context, job string) (*api.JobStatus, error) {
	var last *api.JobStatus
	ended := func(status *api.JobStatus) verdict {
		if last = status; slices.Contains([]string{"succeeded", "failed", "stopped"}, status.State) {
			return verdict{reached: status.State}
		}
		return verdict{}
	}
	err := s.follow(ctx, map[string]goal{job: ended}, followOptions{announce: func(string) {}, noProgress: true})
	return last, err
}

func sameGoal(jobs []string, g goal) map[string]goal {
	goals := map[string]goal{}
	for _, job := range jobs {
		goals[job] = g
	}
	return goals
}

type followOptions struct {
	failFast   bool
	noProgress bool
	// announce is told of each goal that is reached. By default the user is.
	announce func(sentence string)
}

// followed is a job that has not come to a verdict yet.
type followed struct {
	goal   goal
	status *api.JobStatus
	// held is a goal that is reached, and counts from heldUntil.
	held      string
	heldUntil time.Time
	explainAt time.Time
	explained string
	warned    bool
	news      string
	pace      pace
}

type follower struct {
	*Session
	followOptions
	open     map[string]*followed
	total    int
	failures []error
	// finishedTasks are those of the jobs that are no longer open.
	finishedTasks int64
	explainedJobs int
}

func (s *Session) follow(ctx context.Context, goals map[string]goal, options followOptions) error {
	if len(goals) == 0 {
		return nil
	}
	f := &follower{Session: s, followOptions: options, open: map[string]*followed{}, total: len(goals)}
	for name, g := range goals {
		f.open[name] = &followed{goal: g}
	}
	if f.announce == nil {
		f.announce = func(sentence string) { s.Console.Say("%s", sentence) }
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	pages, broken := make(chan *api.JobPage), make(chan error, 1)
	go func() { broken <- s.watch(watching, slices.Sorted(maps.Keys(goals)), pages) }()
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	defer s.Console.EndProgress()
	for len(f.open) > 0 && (!f.failFast || len(f.failures) == 0) {
		select {
		case page := <-pages:
			for _, job := range page.Jobs {
				f.judge(job)
			}
		case <-ticker.C:
			f.tick(ctx)
		case err := <-broken:
			return f.cutShort(err)
		}
	}
	return errors.Join(f.failures...)
}

// watch sends pages until ctx ends or the cell is lost for good.
func (s *Session) watch(ctx context.Context, jobs []string, pages chan<- *api.JobPage) error {
	return s.persist(ctx, func() error {
		err := receive(ctx, s, s.Master.WatchJobs, &api.WatchJobsRequest{Jobs: jobs}, func(page *api.JobPage) error {
			select {
			case pages <- page:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		if err == nil {
			return status.Error(codes.Unavailable, "the master is shutting down")
		}
		return err
	})
}

func (f *follower) judge(status *api.JobStatus) {
	job := f.open[status.Name]
	if job == nil {
		return
	}
	before, now := job.status.GetTasks(), status.GetTasks()
	if waiting(before) == 0 || waiting(now) < waiting(before) || now.GetSucceeded() > before.GetSucceeded() {
		job.explainAt = time.Now().Add(explainAfter)
	}
	job.status = status
	job.pace.note(status, time.Now())
	switch v := job.goal(status); {
	case v.failure != nil:
		f.failures = append(f.failures, v.failure)
		f.close(job)
		if len(f.open) > 0 && !f.failFast {
			f.Console.Say("%s %s; following the other jobs.", status.Name, cmp.Or(endings[status.State], "has failed"))
		}
	case v.reached == "":
		if job.held = ""; v.news != "" && v.news != job.news {
			f.Console.Say("%s", v.news)
		}
		job.news = v.news
		if err := crashLoop(status); err != nil && !job.warned && !IsDown(status) && !Unfinished(status) {
			job.warned = true
			for line := range strings.SplitSeq(err.Error(), "\n") {
				f.Console.Say("%s", line)
			}
		}
	case v.hold == 0:
		f.announce(v.reached)
		f.close(job)
	case job.held == "" || now.GetRestarts() != before.GetRestarts():
		job.held, job.heldUntil = v.reached, time.Now().Add(v.hold)
	}
}

func (f *follower) close(job *followed) {
	f.finishedTasks += int64(job.status.Replicas)
	delete(f.open, job.status.Name)
}

func (f *follower) tick(ctx context.Context) {
	if f.lost.Load() { // What is known is stale.
		return
	}
	done, total := f.finishedTasks, f.finishedTasks
	var last *api.JobStatus
	var going []*followed
	for _, job := range f.open {
		if job.status == nil {
			return
		}
		if job.held != "" && time.Now().After(job.heldUntil) {
			f.announce(job.held)
			f.close(job)
			continue
		}
		f.explain(ctx, job)
		done, total = done+int64(tasksThere(job.status)), total+int64(job.status.Replicas)
		if last = job.status; last.After == nil {
			going = append(going, job)
		}
	}
	switch {
	case f.noProgress || last == nil:
	case len(f.open) == 1:
		f.Console.Progress(last.Name+": "+Summary(last)+f.open[last.Name].pace.left(last, time.Now()), done, total)
	case len(going) == 1: // It is the one stage of a pipeline that is under way.
		stage := going[0].status
		f.Console.Progress(stage.Name+": "+Summary(stage)+going[0].pace.left(stage, time.Now()), int64(tasksThere(stage)), int64(stage.Replicas))
	default:
		f.Console.Progress(fmt.Sprintf("Waiting for %d of %d jobs, and %d of %d tasks", len(f.open), f.total, total-done, total), done, total)
	}
}

// tasksThere counts the tasks that have got where the job is going.
func tasksThere(job *api.JobStatus) uint32 {
	switch counts := job.GetTasks(); {
	case IsDown(job):
		return job.Replicas - min(job.Replicas, counts.GetStopping())
	case job.Kind == "batch":
		return counts.GetSucceeded() + counts.GetFailed()
	default:
		return counts.GetRunning() - min(counts.GetRunning(), counts.GetOutdated()+counts.GetUnready())
	}
}

// waiting counts the tasks that something may be holding up.
func waiting(counts *api.TaskCounts) uint32 {
	return counts.GetPending() + counts.GetQueued() + counts.GetStarting() + counts.GetStopping() + counts.GetReplacing() + counts.GetUnready()
}

func (f *follower) explain(ctx context.Context, job *followed) {
	held := waiting(job.status.GetTasks()) > 0 || job.status.Rollout.GetState() == "rolling"
	if !held || job.status.After != nil || time.Now().Before(job.explainAt) || job.explained == "" && f.explainedJobs == mostNamed {
		return
	}
	job.explainAt = time.Now().Add(explainInterval)
	ctx, cancel := context.WithTimeout(ctx, explainAfter)
	defer cancel()
	why, err := f.Master.Why(ctx, &api.WhyRequest{Job: job.status.Name})
	if err != nil { // The watch deals with any outage.
		return
	}
	sentence := why.Summary
	switch {
	case len(why.Rollout) > 1 && job.status.Rollout.GetState() == "rolling":
		if sentence = job.status.Name + ": " + why.Rollout[1]; why.Pending > 0 {
			sentence += " " + why.Summary
		}
	case why.Pending == 0 && len(why.Unhealthy) > 0:
		sentence = why.Unhealthy[0]
	case why.Pending == 0 && len(why.Behind) == 0:
		return
	case why.Pending == 0:
		sentence = why.Behind[0]
	}
	// The same reason with other numbers is no news.
	gist := strings.Join(strings.FieldsFunc(sentence, unicode.IsDigit), "")
	if gist == job.explained {
		return
	}
	if job.explained == "" {
		f.explainedJobs++
	}
	job.explained = gist
	f.Console.Say("%s (More: borgcfg why %s)", sentence, job.status.Name)
}

// cutShort adds to a timeout what was still awaited.
func (f *follower) cutShort(err error) error {
	if exit.Code(err) != exit.TimedOut {
		return err
	}
	for i, name := range slices.Sorted(maps.Keys(f.open)) {
		if i == mostNamed {
			err = fmt.Errorf("%w\n  and %d more", err, len(f.open)-i)
			break
		}
		if status := f.open[name].status; status != nil {
			err = fmt.Errorf("%w\n  %s: %s", err, name, Summary(status))
		}
	}
	return errors.Join(append([]error{err}, f.failures...)...)
}

// endings is by the state of a job that misses its goal without having failed.
var endings = map[string]string{"cancelled": "was cancelled", "skipped": "was skipped", "stopping": "was taken down", "stopped": "was taken down"}

// FollowJobs is FollowChanges for jobs, given by full name, that have been set going in some other way.
func (s *Session) FollowJobs(ctx context.Context, jobs []string) error {
	return s.follow(ctx, sameGoal(jobs, Usual.goal), followOptions{})
}
