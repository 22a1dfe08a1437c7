//go:build linux

package faults_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/jobfile"
)

// startWorkload starts the clients of a round. stop lets each finish the request that it has begun.
func (r *run) startWorkload() (stop func()) {
	r.openRegisters()
	ctx, cancel := context.WithCancel(r.ctx)
	var clients sync.WaitGroup
	number := r.round // So that each client's home moves round the masters.
	every := func(interval time.Duration, ways routes, act func(*caller) error) {
		number++
		c := r.caller(ways, number)
		clients.Go(func() {
			for pause(ctx, between(c.dice, interval/2, interval*3/2)) {
				if err := act(c); err != nil {
					r.fail("%v (through %s, on try %d)", err, c.via, c.tries)
				}
			}
		})
	}
	for range r.admin {
		every(80*time.Millisecond, r.admin, (*caller).swapRegister)
	}
	for range r.admin {
		every(80*time.Millisecond, r.admin, (*caller).readRegister)
	}
	for master := range r.masters {
		every(200*time.Millisecond, r.admin, func(*caller) error { r.followLeader(master); return nil })
	}
	for range 2 {
		every(time.Second, r.admin, (*caller).submitBatch)
		every(time.Second, r.frugal, (*caller).submitFrugally)
	}
	every(3*time.Second, r.admin, (*caller).submitUrgent)
	every(1500*time.Millisecond, r.admin, (*caller).scaleWeb)
	every(4*time.Second, r.admin, (*caller).toggle)
	every(500*time.Millisecond, r.admin, (*caller).checkQuota)
	every(300*time.Millisecond, r.admin, func(*caller) error { r.checkProcesses(); return nil })
	return func() {
		cancel()
		clients.Wait()
		r.must(nil)
	}
}

var jobNumbers atomic.Int64

func newJobName(prefix string) string { return fmt.Sprint(prefix, "-", jobNumbers.Add(1)) }

// submitNew records what the cell says of a job that it has never seen.
func (c *caller) submitNew(spec *cell.JobSpec) error {
	reply, err := c.submit(spec)
	switch {
	case err == nil && reply.Changes[0].Action != api.JobChange_CREATE:
		return fmt.Errorf("a retry did not get the first reply: the new job %s is said to be %v", spec.JobName(), reply.Changes[0].Action)
	case err == nil:
		c.promises.admitted(spec, reply.Changes[0].Version)
	case status.Code(err) == codes.ResourceExhausted && spec.Owner == frugal:
		c.count(refusals, 1)
		c.promises.refused(spec.JobName())
	default:
		return fmt.Errorf("submitting %s: %w", spec.JobName(), err)
	}
	return nil
}

func (c *caller) submitBatch() error {
	name, command, options := newJobName("admin/batch"), "exec sleep 0.2", []func(*cell.JobSpec){}
	switch c.dice.IntN(4) {
	case 0:
		options = append(options, atMostOnce)
	case 1:
		pkg, err := c.upload(name)
		if err != nil {
			return fmt.Errorf("uploading the package of %s: %w", name, err)
		}
		c.count(uploads, 1)
		command = `read job <` + pkg.Name + ` && [ "$job" = "$BORG_JOB" ]`
		options = append(options, func(spec *cell.JobSpec) { spec.Packages = []*cell.Package{pkg} })
	}
	return c.submitNew(c.spec(cell.JobSpec_BATCH, name, 1+c.dice.Uint32N(2), command, options...))
}

// upload sends a package that holds one line.
func (c *caller) upload(line string) (*cell.Package, error) {
	path := c.path("live", newJobName("package"))
	if err := os.WriteFile(path, []byte(line+"\n"), 0o644); err != nil {
		return nil, err
	}
	defer os.Remove(path)
	var data bytes.Buffer
	archive, err := jobfile.Pack(path)
	if err == nil {
		_, err = archive.WriteTo(&data)
	}
	if err != nil {
		return nil, err
	}
	return archive.Package(), c.insist(func(ctx context.Context, way route) error {
		stream, err := way.UploadPackage(ctx)
		if err != nil {
			return err
		}
		if err := stream.Send(&api.UploadPackageRequest{Digest: archive.Digest, Data: data.Bytes()}); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		_, err = stream.CloseAndRecv()
		return err
	})
}

func (c *caller) submitFrugally() error {
	return c.submitNew(c.spec(cell.JobSpec_BATCH, newJobName(frugal+"/batch"), 1, "exec sleep 1.5"))
}

func (c *caller) submitUrgent() error {
	return c.submitNew(c.spec(cell.JobSpec_BATCH, newJobName("admin/urgent"), 1, "exec sleep 0.2", on(steady),
		func(spec *cell.JobSpec) { spec.Priority = new(cell.Production.Priority()) }))
}

// scaleWeb is the only writer of web's count, so it knows what the count was.
func (c *caller) scaleWeb() error {
	const counts = 4
	before := c.promises.webReplicas
	after := (before + 1 + c.dice.Uint32N(counts-1)) % counts
	reply, err := write(c, api.MasterClient.Scale, &api.ScaleRequest{RequestId: requestID(), Job: web, Replicas: after})
	if err == nil && reply.Before != before {
		err = fmt.Errorf("an acknowledged write is lost or repeated: %s was scaled to %d, and is now said to have had %d", web, before, reply.Before)
	}
	c.promises.webReplicas = after
	c.promises.expect(web, "scaled", fmt.Sprintf("from %d to %d", before, after))
	return err
}

// toggle starts a new run of at_most_once tasks while the old ones may still be out of reach.
func (c *caller) toggle() error {
	if _, err := write(c, api.MasterClient.Stop, &api.StopRequest{RequestId: requestID(), Jobs: []string{toggled}}); err != nil {
		return fmt.Errorf("stopping %s: %w", toggled, err)
	}
	return c.submitNew(c.toggledSpec())
}

func (c *caller) checkQuota() error {
	return c.insist(func(ctx context.Context, way route) error {
		quotas, err := way.quotas(ctx, frugal)
		for _, quota := range quotas {
			if quota.Used.GetCpuMillis() > frugalTasks*smallTask {
				return fmt.Errorf("a quota is overcommitted: %v", quota)
			}
		}
		return err
	})
}
