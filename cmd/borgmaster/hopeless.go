package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"borgcell/cell/api"
	"borgcell/cell/jobfile"
	"borgcell/cmd/internal/operate"
)

const hopeInterval = 500 * time.Millisecond

// runUnlessHopeless runs the files, and gives up on a job that could never be placed: no other machine will come.
func runUnlessHopeless(ctx context.Context, session *operate.Session, files []*jobfile.File) error {
	ctx, giveUp := context.WithCancel(ctx)
	found := make(chan error, 1)
	go func() {
		defer giveUp()
		found <- awaitHopeless(ctx, session, files)
	}()
	err := session.RunFiles(ctx, files)
	giveUp()
	if hopeless := <-found; hopeless != nil {
		return hopeless
	}
	return err
}

// awaitHopeless returns nil once ctx has ended.
func awaitHopeless(ctx context.Context, session *operate.Session, files []*jobfile.File) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(hopeInterval):
		}
		jobs, _ := session.Jobs(ctx, "") // Whoever runs the files deals with an outage.
		for _, job := range jobs {
			if job.GetTasks().GetPending() == 0 || !defines(files, job.Name) {
				continue
			}
			if why, _ := session.Master.Why(ctx, &api.WhyRequest{Job: job.Name}); why.GetOutlook() == "never" {
				headline := fmt.Sprintf("%s can never run on this machine.", job.Name)
				return errors.New(strings.Join(slices.Concat([]string{headline, why.Summary}, why.Remedies), "\n"))
			}
		}
	}
}

// defines tells the files' jobs from those that a kept folder had before.
func defines(files []*jobfile.File, job string) bool {
	owner, name, _ := strings.Cut(job, "/")
	for _, file := range files {
		for _, spec := range file.Spec.Jobs {
			if spec.Name == name && (spec.Owner == "" || spec.Owner == owner) {
				return true
			}
		}
	}
	return false
}
