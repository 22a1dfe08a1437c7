//go:build linux

package e2e_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestEachAttemptOfAGangLearnsWhereItsOwnTasksAre(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	r.startBorglet("m2", "--cpu", "1")
	r.borgcfg("up", "--detach", r.jobFile(`batch(name = "ranks", replicas = 3, gang = True, cpu = 1, retries = 1, ports = ["peer-link"], command = """
    record $BORG_ATTEMPT: $BORG_RANK is $BORG_LOCAL_RANK of $BORG_LOCAL_REPLICAS, led by $BORG_LEADER_HOST:$BORG_LEADER_PORT_PEER_LINK, \
        with $BORG_PEERS at $BORG_PEERS_PEER_LINK, in $(cat $BORG_GANG_FILE)
    gate $BORG_ATTEMPT; exit 1
""")`))
	for attempt := 1; attempt <= 2; attempt++ {
		r.await("all have spoken", func() bool { return len(r.ledger()) == 3*attempt })
		var addresses, lines []string
		tasks, onMachine := r.tasks("ranks"), map[string]int{}
		for rank, task := range tasks {
			addresses = append(addresses, fmt.Sprint(task.Host, ":", task.Ports["peer-link"]))
			lines = append(lines, fmt.Sprintf("%d %s %s %d", rank, task.Host, task.Machine, task.Ports["peer-link"]))
		}
		for rank, task := range tasks {
			want := fmt.Sprintf("%d: %d is %d of %d, led by %s, with 127.0.0.1,127.0.0.1,127.0.0.1 at %s, in %s", attempt, rank,
				onMachine[task.Machine], map[string]int{"m1": 2, "m2": 1}[task.Machine], addresses[0], strings.Join(addresses, ","), strings.Join(lines, " "))
			if onMachine[task.Machine]++; r.ledger()[want] != 1 {
				t.Errorf("%q is not in %v", want, r.ledger())
			}
		}
		r.openGate(fmt.Sprint(attempt))
	}
}
