package operate

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"borgcell/cell/api"
)

// job makes the status of ann/a, which has two tasks.
func job(kind, text string) *api.JobStatus {
	status := &api.JobStatus{}
	if err := prototext.Unmarshal([]byte(text), status); err != nil {
		panic(err)
	}
	status.Name, status.Kind, status.Replicas = "ann/a", kind, 2
	return status
}

type steps = []step[api.JobPage]

func TestUpFollowsAJobToItsVerdict(t *testing.T) {
	const second = time.Second
	up := job("service", `tasks {running: 2}`)
	waiting := job("batch", `tasks {pending: 2}`)
	succeeded := job("batch", `state: "succeeded" ended {} tasks {succeeded: 2}`)
	failed := job("batch", `state: "failed" ended {} tasks {succeeded: 1 failed: 1} failure {task: "ann/a/1" reason: "boom"}`)
	for name, c := range map[string]struct {
		action api.JobChange_Action
		steps  steps
		code   int
		took   time.Duration
		said   []string
	}{
		"a service must stay up": {api.JobChange_CREATE, steps{page(0, up)}, 0, second, []string{"is up"}},
		"unless it already was":  {api.JobChange_UNCHANGED, steps{page(0, up)}, 0, 0, []string{"is up"}},
		"a restart begins the hold again": {api.JobChange_CREATE,
			steps{page(0, up), page(second/2, job("service", `tasks {running: 2 restarts: 1}`))}, 0, 3 * second / 2, nil},
		"old and unreachable tasks do not count": {api.JobChange_UPDATE, steps{
			page(0, job("service", `tasks {running: 2 outdated: 1}`)), page(5*second, job("service", `tasks {running: 2 unreachable: 1}`)), page(5*second, up),
		}, 0, 11 * second, nil},
		"a crash loop fails": {api.JobChange_CREATE, steps{
			page(0, up), page(second/2, job("service", `tasks {running: 1 starting: 1} failure {task: "ann/a/1" reason: "boom" quick_exits: 3}`)),
		}, 1, second / 2, []string{"boom", "borgcfg logs ann/a/1"}},
		"a failed batch job fails":     {api.JobChange_CREATE, steps{page(0, failed)}, 1, 0, []string{"ann/a/1: boom"}},
		"an earlier result is given":   {api.JobChange_UNCHANGED, steps{page(0, failed)}, 1, 0, []string{"boom", "It ran at"}},
		"a job that is stopped fails":  {api.JobChange_CREATE, steps{page(0, job("batch", `state: "stopping"`))}, 1, 0, []string{"has been stopped"}},
		"pending is explained once":    {api.JobChange_CREATE, steps{page(0, waiting), page(time.Minute, succeeded)}, 0, time.Minute, []string{"No machine has room."}},
		"a pruned job must stop":       {api.JobChange_PRUNE, steps{page(0, job("service", `state: "stopping"`)), page(second, job("service", `state: "stopped"`))}, 0, second, nil},
		"a restart is ridden out":      {api.JobChange_CREATE, steps{page(0, waiting), {pause: time.Hour, err: errOutage}, {err: errOutage}, page(0, succeeded)}, 0, time.Hour, []string{"Lost the cell", "answers again"}},
		"a long outage is given up":    {api.JobChange_CREATE, steps{page(0, waiting), {err: errOutage}}, 5, time.Minute, []string{"cannot reach the cell at m:7700"}},
		"an absent cell is told early": {api.JobChange_CREATE, steps{{err: errOutage}}, 5, firstContactPatience, []string{"connection refused"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(&fakeMaster{watch: script[api.JobPage]{c.steps}})
				err := r.FollowChanges(t.Context(), []*api.JobChange{{Name: "ann/a", Action: c.action}, {Name: "ann/old", Action: api.JobChange_ORPHAN}})
				r.expect(t, err, c.code, c.said...)
				r.expectTook(t, c.took)
			})
		})
	}
}

func TestManyServicesHoldTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var jobs []*api.JobStatus
		var changes []*api.JobChange
		for i := range 100 {
			jobs = append(jobs, job("service", `tasks {running: 2}`))
			jobs[i].Name = fmt.Sprint("ann/a", i)
			changes = append(changes, &api.JobChange{Name: jobs[i].Name, Action: api.JobChange_CREATE})
		}
		r := newRig(&fakeMaster{watch: script[api.JobPage]{steps{page(0, jobs...)}}})
		r.expect(t, r.FollowChanges(t.Context(), changes), 0)
		r.expectTook(t, steadyTime)
	})
}

func TestWaitEndsWhenItsStageIsReachedOrImpossible(t *testing.T) {
	const reached, impossible, notYet = 0, 1, 4
	for _, c := range []struct {
		stage        Stage
		kind, status string
		code         int
	}{
		{Placed, "batch", `tasks {pending: 1 running: 1}`, notYet},
		{Placed, "batch", `tasks {starting: 1 succeeded: 1}`, reached},
		{Placed, "service", `tasks {running: 2 outdated: 1}`, notYet},
		{Placed, "service", `state: "stopped"`, impossible},
		{Running, "batch", `tasks {starting: 1 running: 1}`, notYet},
		{Running, "batch", `tasks {succeeded: 1 running: 1}`, reached},
		{Running, "batch", `state: "succeeded" tasks {succeeded: 2}`, reached},
		{Running, "batch", `tasks {failed: 1 pending: 1}`, impossible},
		{Done, "batch", `tasks {failed: 1 running: 1}`, notYet},
		{Done, "batch", `state: "failed" tasks {failed: 2}`, impossible},
		{Done, "service", `tasks {running: 2}`, impossible},
		{Done, "service", `state: "stopped"`, reached},
		{Usual, "batch", `tasks {running: 2}`, notYet},
		{Usual, "service", `tasks {running: 2}`, reached},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(&fakeMaster{watch: script[api.JobPage]{steps{page(0, job(c.kind, c.status))}}})
				ctx, cancel := WithTimeout(t.Context(), time.Second)
				defer cancel()
				r.expect(t, r.Wait(ctx, []string{"ann/a"}, c.stage), c.code, "ann/a")
			})
		})
	}
}
