package operate

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/jobfile"
	"borgcell/cmd/internal/exit"
)

// RunFiles submits files without asking, and shows their progress and their
// tasks' output. It returns when the services are up and the batch jobs have
// ended, with an error if any failed. All output so far has been written by then.
func (s *Session) RunFiles(ctx context.Context, files []*jobfile.File) error {
	var changes []*api.JobChange
	for _, file := range files {
		submitted, err := s.Submit(ctx, file, SubmitOptions{Yes: true, Replace: true})
		if err != nil {
			return err
		}
		changes = append(changes, submitted...)
	}
	jobs, err := s.Jobs(ctx, "")
	if err != nil {
		return err
	}
	wanted := goalsOf(changes)
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	readers, ctx := errgroup.WithContext(ctx)
	whileStarting, started := context.WithCancel(ctx)
	defer started()
	for _, job := range jobs {
		if wanted[job.Name] == nil || job.Kind == "alloc_set" || job.Cron != nil { // These have no output.
			continue
		}
		name, err := cell.ParseName(job.Name, "")
		if err != nil {
			return err
		}
		log := s.newLogReader(LogOptions{Name: job.Name, Follow: true}, job.Name)
		if len(wanted) > 1 || job.Replicas > 1 {
			log.format = prefixed(name.Job + "/")
		}
		readers.Go(func() error {
			until := ctx
			if job.Kind == "service" {
				until = whileStarting
			}
			err := log.read(until)
			if until.Err() != nil { // A service's log has no end, so catch up with it once and leave it there.
				log.options.Follow = false
				err = log.read(ctx)
			}
			if exit.Code(err) == exit.Usage { // Too many tasks to show is no reason not to run them.
				s.Console.Say("Not showing output: %s", exit.Message(err))
				return nil
			}
			return cmp.Or(err, log.flush())
		})
	}
	// The verdicts wait for the output, so that they come last.
	var verdicts []string
	result := s.follow(ctx, wanted, followOptions{announce: func(line string) { verdicts = append(verdicts, line) }})
	started()
	if code := exit.Code(result); code != 0 && code != exit.Failed {
		abandon() // The jobs have not ended, so neither will their logs.
	}
	err = readers.Wait()
	for _, line := range verdicts {
		s.Console.Say("%s", line)
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		return err
	}
	return cmp.Or(result, err)
}
