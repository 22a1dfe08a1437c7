//go:build linux

package borglet

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"borgcell/borglet/disk"
	"borgcell/cell"
)

// onSmallDisk starts the borglet on a disk of its own, and returns that.
func (r *rig) onSmallDisk(size string) string {
	small := r.t.TempDir()
	check(r.t, unix.Mount("small", small, "tmpfs", 0, "size="+size))
	r.config.Dir = filepath.Join(small, "borglet")
	r.t.Cleanup(func() {
		r.tearDown()
		r.borglet = nil
		check(r.t, unix.Unmount(small, unix.MNT_DETACH))
	})
	r.start()
	return small
}

func (o order) withVolume(name string) order {
	o.spec.Volumes, o.NewVolumes = []*cell.Mount{{Path: "data", Volume: name}}, []string{name}
	return o
}

// growing adds a file of 2 MiB to a folder at a steady pace.
func growing(dir string) string {
	return `while sleep 0.05; do head -c 2097152 /dev/zero >"$(mktemp -p ` + dir + `)"; done`
}

func TestAVolumeOutgrowsItsRequestOnlyWhileTheDiskHasRoom(t *testing.T) {
	t.Parallel()
	r := confined(t)
	small := r.onSmallDisk("512m") // It is low with 128 MiB left, and nearly full with 64.
	ballast := filepath.Join(small, "ballast")
	check(t, os.WriteFile(ballast, make([]byte, 280*cell.MiB), 0o600))
	large := r.service("head -c 67108864 /dev/zero >data/file; echo up; while sleep 0.05; do date >>data/log; done").withVolume("large")
	filler := r.service(`if [ $BORG_ATTEMPT = 1 ]; then touch data/first; ` + growing("data") + `; fi; test -e data/first && exec sleep 1000`).withVolume("filler")
	large.spec.Resources.DiskBytes = 8 * cell.MiB
	r.launch(large)
	r.place(filler)
	wantExit(t, r.AwaitPhase(filler.Id, cell.Progress_BACKOFF).Exit, cell.Exit_OVER_LIMIT, 137, "kept filling its volumes")
	r.wantRunning(large)

	// The wait survives the borglet. Meanwhile the machine serves others, and lets a volume grow within its request.
	r.restart()
	covered := r.batch("for i in $(seq 12); do head -c 2097152 /dev/zero >data/$i; sleep 0.05; done; rm data/*").withVolume("covered")
	covered.spec.Resources.DiskBytes = 32 * cell.MiB
	r.run(covered)
	if p := r.Latest(filler.Id); p.Phase != cell.Progress_BACKOFF || p.Restarts != 0 {
		t.Errorf("with the disk still low, the filler is at %v", p)
	}
	check(t, os.Remove(ballast))
	r.Await(filler.Id, func(p *cell.Progress) bool { return p.Phase == cell.Progress_RUNNING && p.Restarts == 1 })
	if !exists(r.workFile(filler, "data/first")) {
		t.Error("the volume has lost its data")
	}
}

func TestATaskThatFillsASharedFolderIsToldFromItsOwnersOthers(t *testing.T) {
	t.Parallel()
	shared, err := os.MkdirTemp("/var/tmp", "shared-") // Unlike /tmp, it is on a disk everywhere.
	check(t, err)
	t.Cleanup(func() { check(t, disk.RemoveAll(shared)) })
	check(t, os.Chmod(shared, fs.ModeSticky|0o777))
	r := confined(t)
	r.config.lowTemp = shared
	r.start()
	bystander := r.service("echo up; while sleep 0.05; do date >" + shared + "/date; done")
	filler := r.batch("timeout 20 sh -c '" + growing(shared) + "'")
	r.launch(bystander)
	r.place(filler)
	wantExit(t, r.end(filler), cell.Exit_OVER_LIMIT, 137, "kept filling "+shared)
	r.wantRunning(bystander)
}
