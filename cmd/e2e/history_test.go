//go:build linux

package e2e_test

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
)

func TestMastersForgetAlikeAndStatusOutlastsThem(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.Master.Kill()
	r.restartMaster("--history-size", "64KiB")
	small := []string{"--history-size", "64KiB"}
	all := []*replica{{r.Master, "master", r.Admin.Masters[0]}, r.addReplica("second", small...), r.addReplica("third", small...)}
	r.awaitMasters(all...)
	r.startBorglet("m1")
	r.borgcfg("up", r.jobFile(`batch(name = "early", command = "true")`))
	all[2].Kill()
	r.followAdvice("admin", "master_down")
	r.borgcfg("up", r.jobFile(`batch(name = "flood", command = "true", replicas = 150, cpu = 0.01, ram = "8MiB")`))
	r.await("the first placement is forgotten", func() bool { return countKind(r.retrying().events("early"), "placed") == 0 })
	if early := r.events("early"); countKind(early, "submitted") != 1 || countKind(early, "succeeded") != 1 {
		t.Errorf("the flood left only %v", early)
	}

	r.startReplica(all[2])
	r.awaitMasters(all...)
	through := []*rig{r.through(all[0]), r.through(all[1]), r.through(all[2])}
	r.await("all give one answer", func() bool { // The leader may be about to trim once more.
		want := through[0].events("")
		return countKind(want, "exited") > 0 && !slices.ContainsFunc(through[1:], func(other *rig) bool {
			return !slices.EqualFunc(other.events(""), want, func(a, b *api.EventStatus) bool { return proto.Equal(a, b) })
		})
	})

	all[0].Kill()
	all[1].Kill()
	wantText(t, r.expect(5, r.Command("borgcfg", "status")), "CRITICAL   The cell has no majority, with 1 of 3 masters running. Start 1 master more",
		fmt.Sprintf("%s: connection refused", all[0].address), fmt.Sprintf("%s: running, but", all[2].address))
}
