package borgmaster

import (
	"context"
	"runtime"
	runtimemetrics "runtime/metrics"
	"time"

	"borgcell/schedulers"
	"borgcell/state"
)

const (
	// longestGivingWay keeps a master that is always busy placing some 20,000 batch tasks a second.
	longestGivingWay = 25 * time.Millisecond
	backlogInterval  = 500 * time.Microsecond
)

// givingWay follows each full round with a wait until the master has worked off the polls and reports that
// it caused. Go runs goroutines in turn, so a service's every step would otherwise queue behind that backlog.
func givingWay(policy schedulers.Policy, commit schedulers.Committer) schedulers.Committer {
	runnable := []runtimemetrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	backlogged := func() bool {
		runtimemetrics.Read(runnable)
		return runnable[0].Value.Uint64() >= uint64(max(runtime.GOMAXPROCS(0), 2))
	}
	return func(ctx context.Context, proposal state.Proposal) (state.Outcome, error) {
		outcome, err := commit(ctx, proposal)
		if len(proposal.Claims) >= policy.Claims/2 {
			for began := time.Now(); time.Since(began) < longestGivingWay && backlogged(); {
				time.Sleep(backlogInterval)
			}
		}
		return outcome, err
	}
}
