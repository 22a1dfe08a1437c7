//go:build linux

package e2e_test

import (
	"context"
	"fmt"
	"sync"

	"google.golang.org/grpc"

	"borgcell/cell"
	"borgcell/cell/api"
)

// A submitter submits one job after another, and retries none.
type submitter struct {
	cancel       context.CancelFunc
	running      sync.WaitGroup
	mu           sync.Mutex
	acknowledged []string
}

func startSubmitter(r *rig, prefix string) *submitter {
	ctx, cancel := context.WithCancel(r.ctx)
	s, master := &submitter{cancel: cancel}, r.Client
	s.running.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			if reply, err := master.Submit(ctx, idleService(fmt.Sprint(prefix, "-", i)), grpc.WaitForReady(true)); err == nil {
				s.mu.Lock()
				s.acknowledged = append(s.acknowledged, reply.Changes[0].Name)
				s.mu.Unlock()
			}
		}
	})
	return s
}

// idleService asks for a job with no tasks.
func idleService(name string) *api.SubmitRequest {
	return &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{{Kind: cell.JobSpec_SERVICE, Name: name, Shell: "true", Replicas: new(uint32)}}}}
}

func (s *submitter) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.acknowledged)
}

func (s *submitter) awaitMore(r *rig) {
	enough := s.count() + 5
	r.await("more jobs are acknowledged", func() bool { return s.count() >= enough })
}

func (s *submitter) stop() []string {
	s.cancel()
	s.running.Wait()
	return s.acknowledged
}
