//go:build linux

package faults_test

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/cell/api"
)

// The jobs that are there throughout.
const (
	// anchor runs on the steady machines, and would be replaced soon after one was thought lost.
	anchor = "admin/anchor"
	// singleton is at_most_once on the shaky machines, so it never moves. toggled is too, and keeps going down and up.
	singleton, toggled = "admin/singleton", "admin/toggled"
	// roamer moves whenever its shaky machine is lost.
	roamer = "admin/roamer"
	// crasher keeps being restarted in place.
	crasher = "admin/crasher"
	// web keeps being scaled.
	web = "admin/web"
	// filler takes so much of the steady machines that an urgent job must preempt it.
	filler = "admin/filler"
)

// What tasks ask for, in thousandths of a core.
const smallTask, largeTask = 100, 500

// cpuOf goes by the name, so that checks need not take the cell's word for it.
func cpuOf(job string) int64 {
	if job == filler || strings.HasPrefix(job, "admin/urgent-") {
		return largeTask
	}
	return smallTask
}

const forever = "exec sleep 1000000"

// spec describes a job whose tasks sign the ledger and then run a command.
func (r *run) spec(kind cell.JobSpec_Kind, job string, replicas uint32, command string, options ...func(*cell.JobSpec)) *cell.JobSpec {
	owner, name, _ := strings.Cut(job, "/")
	spec := &cell.JobSpec{
		Kind: kind, Owner: owner, Name: name, Replicas: &replicas, NoReclaim: true,
		Resources: &cell.Resources{CpuMillis: cpuOf(job), RamBytes: 32 * cell.MiB},
		Grace:     durationpb.New(time.Second), LostAfter: durationpb.New(time.Second),
	}
	for _, option := range options {
		option(spec)
	}
	spec.Shell = r.signLedger(spec.AtMostOnce) + command
	return spec
}

func on(role string) func(*cell.JobSpec) {
	return func(spec *cell.JobSpec) { spec.Constraints = []string{fmt.Sprintf("attrs.role == %q", role)} }
}

func lostAfter(wait time.Duration) func(*cell.JobSpec) {
	return func(spec *cell.JobSpec) { spec.LostAfter = durationpb.New(wait) }
}

func atMostOnce(spec *cell.JobSpec) { spec.AtMostOnce = true }
func spreadOut(spec *cell.JobSpec)  { spec.MaxPerMachine = 1 }

func (r *run) toggledSpec() *cell.JobSpec {
	return r.spec(cell.JobSpec_SERVICE, toggled, machinesOfEach, forever, on(shaky), atMostOnce)
}

// idleSpec describes a service that fits no machine, and so is only a record.
func (r *run) idleSpec(job string) *cell.JobSpec {
	return r.spec(cell.JobSpec_SERVICE, job, 0, forever, on("none"))
}

func (c *caller) submit(specs ...*cell.JobSpec) (*api.SubmitReply, error) {
	return write(c, api.MasterClient.Submit, &api.SubmitRequest{RequestId: requestID(), File: &api.JobFile{Jobs: specs}})
}

func (r *run) startStandingJobs() {
	const service = cell.JobSpec_SERVICE
	_, err := r.caller(r.admin, 0).submit(
		r.spec(service, anchor, machinesOfEach, forever, on(steady), lostAfter(3*time.Second)),
		r.spec(service, singleton, machinesOfEach, forever, on(shaky), atMostOnce),
		r.toggledSpec(),
		r.spec(service, roamer, 1, forever, on(shaky)),
		r.spec(service, crasher, 1, "exec sleep 11", on(shaky), lostAfter(cell.Day), func(spec *cell.JobSpec) { spec.Backoff = durationpb.New(100 * time.Millisecond) }),
		r.spec(service, web, 1, forever),
		r.spec(cell.JobSpec_BATCH, filler, machinesOfEach, forever, on(steady), spreadOut),
	)
	r.must(err)
	r.promises.start()
	r.awaitConvergence()
	for _, p := range census() {
		if p.job == anchor || p.job == singleton {
			r.anchors = append(r.anchors, p)
		}
	}
}
