//go:build linux

package e2e_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"borgcell/cell/api"
	"borgcell/cmd/internal/testbed"
)

func (r *rig) countTasks(job string, matches func(*api.TaskStatus) bool) (count int) {
	for _, task := range r.tasks(job) {
		if matches(task) {
			count++
		}
	}
	return count
}

// The texts are the job files of the examples.
func TestAWordCountSurvivesADeadBorgletAndPreemption(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	texts, want := r.path("texts"), map[string]int{}
	sources, err := filepath.Glob(example("*.borg"))
	r.check(err)
	r.check(os.Mkdir(texts, 0o755))
	for _, source := range sources {
		text, err := os.ReadFile(source)
		r.check(err)
		r.check(os.WriteFile(filepath.Join(texts, filepath.Base(source)), text, 0o644))
		for _, word := range regexp.MustCompile(`[A-Za-z]+`).FindAllString(string(text), -1) {
			want[strings.ToLower(word)]++
		}
	}
	for _, name := range []string{"m1", "m2", "m3"} {
		r.startBorglet(name)
	}
	// Half of the mappers finish, and the next 24 fill the cell and wait.
	up := r.spawn(r.as("admin", "up", example("pipeline.borg"), "--var", "TEXTS="+texts, "--var", "LOST_AFTER=0s",
		"--var", "BEFORE_MAP=[ $BORG_TASK_INDEX -lt 100 ] || gate go"))
	r.awaitOutput(up, "admin/reduce waits for admin/map to succeed")
	r.await("a cell full of mappers", func() bool {
		return r.countTasks("map", func(task *api.TaskStatus) bool { return task.State == "succeeded" }) == 100 &&
			r.countTasks("map", func(task *api.TaskStatus) bool { return task.State == "running" }) == 24
	})
	r.borgcfg("up", r.jobFile(`service(name = "web", cpu = 1, constraints = ['machine.name == "m2"'], command = "exec sleep 3600")`))
	r.borglets["m1"].Kill()
	r.openGate("go")
	r.expectExit(0, up)

	if again := r.countTasks("map", func(task *api.TaskStatus) bool { return task.Attempt > 1 }); again != 4+8 {
		t.Errorf("%d mappers ran twice, where 4 were evicted and 8 lost", again)
	}
	got := map[string]int{}
	for line := range strings.Lines(r.borgcfg("cp", "reduce:counts.txt", "-")) {
		var count int
		var word string
		_, err := fmt.Sscan(line, &count, &word)
		r.check(err)
		got[word] += count
	}
	if len(want) < 200 || !maps.Equal(got, want) {
		t.Errorf("the counts are %v, and should be %v", got, want)
	}
}

func TestOutputsOutliveTheirMachineAndAMaster(t *testing.T) {
	t.Parallel()
	r, masters := newReplicatedCell(t)
	r.startBorglet("m1")
	r.borgcfg("up", r.jobFile(`batch(name = "make", command = "echo kept >result; echo loose >note", outputs = ["result"])`))
	for _, m := range masters { // Two of them do not poll the machine.
		r.await("a file from the task's folder", func() bool { return r.through(m).copyOf("make", "note") == "loose\n" })
	}
	leader, followers := r.leaderOf(masters)
	r.borglets["m1"].Kill()
	leader.Kill()
	for _, m := range followers {
		r.await("the outputs", func() bool { return r.through(m).copyOf("make", "result") == "kept\n" })
	}
}

// copyOf returns a small file of a job's one task, or "" if it cannot be had.
func (r *rig) copyOf(job, path string) string {
	stream, err := r.Client.Copy(r.ctx, &api.CopyRequest{Name: job, Path: path})
	archive, err := testbed.Collect(stream, err, (*api.CopyData).GetData)
	if err != nil {
		return ""
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	r.check(err)
	entries := tar.NewReader(unzipped)
	_, err = entries.Next()
	r.check(err)
	text, err := io.ReadAll(entries)
	r.check(err)
	return string(text)
}
