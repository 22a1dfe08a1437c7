//go:build linux

package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/testbed"
)

// patient is a task on a real borglet whose health check this process answers, and so knows the moment of each failure.
type patient struct {
	nameServer string
	checks     *http.Server
	sick       atomic.Bool
	// failedAt is the first failure since it fell sick.
	failedAt atomic.Pointer[time.Time]
}

func startPatient(ctx context.Context, bed *testbed.Cell, nameServer string) (*patient, error) {
	spec := specOf(services("patient", 1))
	spec.Argv, spec.Ports, spec.Constraints = []string{"sleep", "86400"}, []*cell.Port{{Name: "http"}}, []string{`machine.name == "real"`}
	spec.Health = &cell.HealthCheck{
		Kind: cell.HealthCheck_HTTP, Port: "http", Interval: durationpb.New(100 * time.Millisecond), Failures: new(uint32(1)), Passes: new(uint32(1)), NeverRestart: true,
	}
	_, err := addBorglet(ctx, bed, "real")
	if err == nil {
		err = submit(ctx, bed.Client, spec)
	}
	var tasks []*api.TaskStatus
	if err == nil {
		err = pollUntil(ctx, func() (bool, error) {
			stream, err := bed.Client.ListTasks(ctx, &api.ListTasksRequest{Name: spec.Name})
			tasks, err = testbed.Collect(stream, err, (*api.TaskPage).GetTasks)
			return len(tasks) == 1 && tasks[0].Pid != 0, err
		})
	}
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", testbed.Loopback(int(tasks[0].Ports["http"])))
	if err != nil {
		return nil, err
	}
	p := &patient{nameServer: nameServer}
	p.checks = &http.Server{Handler: p, ReadHeaderTimeout: time.Second}
	go func() { _ = p.checks.Serve(listener) }() // If it fails, the task is never found.
	return p, nil
}

func (p *patient) close() { _ = p.checks.Close() }

func (p *patient) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if p.sick.Load() {
		p.failedAt.CompareAndSwap(nil, new(time.Now()))
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func (p *patient) timeDrops(ctx context.Context, count int) (drops []time.Duration, err error) {
	for range count {
		p.sick.Store(false)
		if err := p.await(ctx, dns.RcodeSuccess); err != nil {
			return nil, err
		}
		p.failedAt.Store(nil)
		p.sick.Store(true)
		if err := p.await(ctx, dns.RcodeNameError); err != nil {
			return nil, err
		}
		if failed := p.failedAt.Load(); failed != nil { // Otherwise a check timed out, at a moment that is not known.
			drops = append(drops, time.Since(*failed))
		}
	}
	if len(drops) == 0 {
		return nil, errors.New("the task's checks timed out")
	}
	return drops, nil
}

func (p *patient) await(ctx context.Context, rcode int) (err error) {
	query := new(dns.Msg).SetQuestion("0.patient.admin.local.borg.", dns.TypeA)
	for ; err == nil; err = sleep(ctx, time.Millisecond) {
		if reply, lost := dns.ExchangeContext(ctx, query, p.nameServer); lost == nil && reply.Rcode == rcode {
			return nil
		}
	}
	return err
}
