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

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/jobfile"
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

	if again := r.countTasks("map", func(task *api.TaskStatus) bool { return task.Attempt > 1 }); again < 4+8 {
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

func TestAMachineGetsOnlyTheLinesAndInputsOfItsOwnTasks(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	r.startBorglet("m2")
	lines := r.path("lines.txt")
	r.check(os.WriteFile(lines, []byte("first\nsecond\n"), 0o644))
	file := r.jobFile(`
batch(name = "make", replicas = 2, command = "echo $BORG_TASK_INDEX >out", outputs = ["out"])
batch(name = "take", for_each = %q, inputs = [outputs_of("make", same_index = True)], max_per_machine = 1, command = "echo up; gate never")`, lines)
	r.borgcfg("up", "--detach", file)
	r.await("both tasks have logged", func() bool { return r.logs("take")[0] != "" && r.logs("take")[1] != "" })
	machine := api.NewEnrolmentClient(r.dialMaster(r.credentialsOf(r.tasks("take")[0].Machine)))
	neighbour := api.NewEnrolmentClient(r.dialMaster(r.credentialsOf(r.tasks("take")[1].Machine)))
	own, other := r.logReplies("take/0")[0].Cursor.PlacementId, r.logReplies("take/1")[0].Cursor.PlacementId
	list := func(machine api.EnrolmentClient, placement uint64) ([]*api.InputPage, error) {
		stream, err := machine.ListInputs(r.ctx, &api.ListInputsRequest{PlacementId: placement})
		return testbed.Collect(stream, err, func(page *api.InputPage) []*api.InputPage { return []*api.InputPage{page} })
	}
	pages, err := list(machine, own)
	r.check(err)
	others, err := list(neighbour, other)
	r.check(err)
	if len(pages) != 2 || pages[0].Line != "first" || len(pages[1].Archives) != 1 {
		t.Fatalf("task 0 is given %v", pages)
	}
	if _, err := list(machine, other); status.Code(err) != codes.PermissionDenied {
		t.Errorf("asking for another machine's line gave %v", err)
	}
	loaded, err := jobfile.Load(file, jobfile.Options{})
	r.check(err)
	mine, theirs := pages[1].Archives[0], others[1].Archives[0]
	for what, request := range map[string]*api.FetchPackageRequest{
		"":                      {PlacementId: own, Digest: mine.Digest, Input: mine},
		"all the lines":         {PlacementId: own, Digest: loaded.Spec.Jobs[1].ForEach.File.Digest},
		"another task's input":  {PlacementId: own, Digest: theirs.Digest, Input: theirs},
		"that input as its own": {PlacementId: own, Digest: theirs.Digest, Input: mine},
		"for another machine":   {PlacementId: other, Digest: theirs.Digest, Input: theirs},
	} {
		stream, err := machine.FetchPackage(r.ctx, request)
		if _, err := testbed.Collect(stream, err, (*api.PackageData).GetData); (err == nil) != (what == "") || err != nil && status.Code(err) != codes.PermissionDenied {
			t.Errorf("fetching %q gave %v", what, err)
		}
	}
}
