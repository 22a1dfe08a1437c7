//go:build linux

package e2e_test

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestEachFiringRunsOnceAcrossAFailover(t *testing.T) {
	t.Parallel()
	r, all := newReplicatedCell(t)
	r.startBorglet("m1")
	const file = `batch(name = "tick", command = "record $BORG_CRON_UNIX", cron = schedule("* * * * * *", zone = "Asia/Tokyo", keep = 1000, paused = %s))`
	r.borgcfg("up", r.jobFile(file, "False"))
	r.await("it has run twice", func() bool { return len(r.ledger()) >= 2 })
	leader, _ := r.leaderOf(all)
	leader.Kill()
	before := len(r.ledger())
	r.await("it runs under the next master", func() bool { return len(r.ledger()) >= before+2 })
	r.borgcfg("up", r.jobFile(file, "True"))
	r.await("its last run has ended", func() bool { return r.retrying().jobs("tick")[0].State == "paused" })

	// What ran is what the cell says ran, and no firing has two fates.
	ledger, accounted := r.ledger(), map[int64]int{}
	unix := func(text string) int64 {
		at, err := time.Parse(time.RFC3339, text)
		if r.check(err); !strings.HasSuffix(text, "+09:00") {
			t.Errorf("%s is not in the job's zone", text)
		}
		return at.Unix()
	}
	recent := r.jobs("tick")[0].Cron.Recent
	for _, firing := range recent {
		first := unix(firing.Scheduled)
		if key := strconv.FormatInt(first, 10); firing.Run != "" && ledger[key] == 1 {
			delete(ledger, key)
		} else if firing.Run != "" {
			t.Errorf("%v ran %d times", firing, ledger[key])
		}
		for at := first; at == first || firing.Through != "" && at <= unix(firing.Through); at++ {
			if accounted[at]++; accounted[at] > 1 {
				t.Errorf("%d is twice in %v", at, recent)
			}
		}
	}
	if len(ledger) > 0 {
		t.Errorf("%v ran, and is not in %v", ledger, recent)
	}
}
