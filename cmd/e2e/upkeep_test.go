//go:build linux

package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
)

// submitHeavily writes about that many MiB to the cell, and leaves it no larger.
func (r *rig) submitHeavily(mebibytes int) {
	r.t.Helper()
	for i := range mebibytes * 2 {
		spec := &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "heavy", Replicas: new(uint32), Shell: "true", Env: map[string]string{}}
		for part := range 5 {
			spec.Env[fmt.Sprint("PART", part)] = fmt.Sprint(i, strings.Repeat("x", 105_000))
		}
		_, err := r.Client.Submit(r.ctx, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}})
		r.check(err)
	}
}

func TestAMasterThatHasMissedTheLogCatchesUpWithItsHistory(t *testing.T) {
	t.Parallel()
	r, all := newReplicatedCell(t)
	all[2].Kill()
	r.borgcfg("up", r.jobFile(`service(name = "counter", command = "x", constraints = ["false"], replicas = 0)`))
	for count := range uint32(800) { // More than Raft keeps for a follower.
		_, err := r.Client.Scale(r.ctx, &api.ScaleRequest{Job: "counter", Replicas: count % 2})
		r.check(err)
	}
	r.submitHeavily(17)
	r.await("the log is trimmed", func() bool { return r.metric(all[0], "borg_log_trimmed_sequence") > 800 })
	r.startReplica(all[2])
	r.awaitOutput(all[2].Process, "has fallen behind the log")
	want, got := r.through(all[0]).events(""), r.through(all[2]).events("")
	if !slices.EqualFunc(want, got, func(a, b *api.EventStatus) bool { return proto.Equal(a, b) }) || countKind(got, "scaled") != 799 {
		t.Errorf("it has %d events, and the leader %d", len(got), len(want))
	}
}

// metric returns the value of one that has no labels.
func (r *rig) metric(m *replica, name string) (value float64) {
	r.t.Helper()
	_, page, err := r.get(&http.Transport{TLSClientConfig: r.showing(r.Admin, "")}, fmt.Sprintf("https://127.0.0.1:%d/metrics", m.port()+1), "")
	r.check(err)
	_, line, _ := strings.Cut(page, "\n"+name+" ")
	_, err = fmt.Sscan(line, &value)
	r.check(err)
	return value
}

func TestAMasterOutlastsAFullDisk(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root, to mount a small disk")
	}
	r := newRig(t)
	disk := r.path("master")
	r.check(os.Mkdir(disk, 0o700))
	r.check(syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=640m"))
	t.Cleanup(func() { r.check(syscall.Unmount(disk, syscall.MNT_DETACH)) })
	r.Env = append(r.Env, "BORG_CONFIG="+r.AdminFile())
	r.check(r.Found(r.ctx, r.address(masterPorts)))
	r.startBorglet("m1")
	web, other := r.jobFile(`service(name = "web", command = "gate never")`), r.jobFile(`batch(name = "other", command = "true")`)
	r.borgcfg("up", web)
	pids := r.awaitRunning("web")
	r.await("the headroom is set aside", func() bool {
		reserve, err := os.Stat(disk + "/headroom")
		return err == nil && reserve.Size() > 0
	})
	// fill takes all but so many bytes.
	fill := func(name string, left int64) {
		var space syscall.Statfs_t
		file, err := os.Create(disk + "/" + name)
		r.check(errors.Join(err, syscall.Statfs(disk, &space)))
		r.check(errors.Join(syscall.Fallocate(int(file.Fd()), 0, 0, int64(space.Bavail)*space.Bsize-left), file.Close()))
	}

	fill("junk", 8*cell.MiB)
	r.awaitOutput(r.Master, "the disk is nearly full")
	wantText(t, r.expect(1, r.Command("borgcfg", "up", other)), "disk is nearly full")
	r.await("the cell's status says so", func() bool { return strings.Contains(r.borgcfg("status"), "its disk is nearly full") })
	r.borgcfg("user", "add", "ann")

	// With nothing left at all it does not start, and does not need starting again either.
	r.Master.Kill()
	fill("more junk", 0)
	r.Master = r.spawn(r.Command("borgmaster", "serve", "--dir", disk))
	r.awaitOutput(r.Master, "the master will start as soon as there is room")
	r.check(errors.Join(os.Remove(disk+"/junk"), os.Remove(disk+"/more junk")))
	r.check(r.Master.AwaitReady(r.ctx))
	r.borgcfg("up", other)
	if now := r.awaitRunning("web"); !slices.Equal(now, pids) {
		t.Errorf("the task's pid went from %v to %v", pids, now)
	}
	wantText(t, r.borgcfg("get", "users"), "ann")
}
