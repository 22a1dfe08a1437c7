//go:build linux

package e2e_test

import (
	"fmt"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/testbed"
)

// usedBy returns what an owner is charged, in all bands.
func (r *rig) usedBy(owner string) (used cell.Amount) {
	r.t.Helper()
	stream, err := r.Client.ListQuotas(r.ctx, &api.ListRequest{Name: owner})
	quotas, err := testbed.Collect(stream, err, (*api.QuotaPage).GetQuotas)
	r.check(err)
	for _, quota := range quotas {
		used = used.Plus(quota.Used.Amount())
	}
	return used
}

func TestFiftyRacingClientsNeverExceedAQuota(t *testing.T) {
	t.Parallel()
	const clients = 50
	task := cell.Amount{cell.CPU: 100, cell.RAM: 16 * cell.MiB}
	r := newCell(t)
	ann := r.addUser("ann", "user")
	r.startBorgletFor("ann", "m1")

	// In a race each client asks for one more task: the first few by scaling a job, and the rest by submitting one.
	races := 0
	race := func(toScale []*api.JobStatus, wantAdmitted int) {
		t.Helper()
		races++
		var racing sync.WaitGroup
		start, results := make(chan struct{}), make([]error, clients)
		for i := range clients {
			master := api.NewMasterClient(r.dialMaster(ann))
			_, err := master.Describe(r.ctx, &api.DescribeRequest{}) // So that no handshake spreads the field.
			r.check(err)
			racing.Go(func() {
				<-start
				if i < len(toScale) {
					_, results[i] = master.Scale(r.ctx, &api.ScaleRequest{Job: toScale[i].Name, Replicas: toScale[i].Replicas + 1})
					return
				}
				_, results[i] = master.Submit(r.ctx, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{{
					Kind: cell.JobSpec_BATCH, Name: fmt.Sprintf("race%d-%d", races, i), Shell: "exec sleep 3600", Resources: task.Resources(),
				}}}})
			})
		}
		close(start)
		racing.Wait()
		outcomes := map[codes.Code]int{}
		for _, err := range results {
			outcomes[status.Code(err)]++
		}
		if outcomes[codes.OK] != wantAdmitted || outcomes[codes.ResourceExhausted] != clients-wantAdmitted {
			t.Fatalf("race %d ended in %v, want %d admitted and the rest refused", races, outcomes, wantAdmitted)
		}
	}
	wantTasks := func(count int) {
		t.Helper()
		if used, tasks := r.usedBy("ann"), len(r.tasks("")); used != task.Times(int64(count)) || tasks != count {
			t.Fatalf("ann is charged %s for %d tasks, want %d of %s", used, tasks, count, task)
		}
	}
	crashMaster := func() {
		r.Master.Kill()
		r.restartMaster()
	}

	r.borgcfg("quota", "set", "ann", "--band", "batch", "--cpu", "1")
	race(nil, 10)
	wantTasks(10)
	crashMaster()
	wantTasks(10)
	race(r.jobs(""), 0)

	r.borgcfg("quota", "set", "ann", "--band", "batch", "--cpu", "1.5")
	race(r.jobs(""), 5)
	wantTasks(15)
	r.borgcfg("wait", "--all", "--for", "running")

	down := []string{"down"}
	for _, job := range r.jobs("") {
		down = append(down, job.Name)
	}
	r.borgcfg(down...)
	wantTasks(0)
	crashMaster()
	wantTasks(0)
	race(nil, 15)
}
