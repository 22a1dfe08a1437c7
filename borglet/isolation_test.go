//go:build linux

package borglet

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borglet/isolate"
	"borgcell/cell"
)

// confined is a rig that is to have cgroups, and samples often.
func confined(t *testing.T) *rig {
	t.Helper()
	needRoot(t, "count on making cgroups")
	r := newRig(t)
	r.config.ReclaimAfter = time.Millisecond
	return r
}

func (o order) at(priority uint32) order {
	o.spec.Priority = &priority
	return o
}

func (o order) prod() order { return o.at(120) }

// top returns the rig's tree, whether or not the borglet is up.
func (r *rig) top() (top isolate.Cgroup) {
	r.t.Helper()
	where, err := os.ReadFile(filepath.Join(r.config.Dir, keeperDir, "cgroup.json"))
	check(r.t, err)
	check(r.t, json.Unmarshal(where, &top))
	return top
}

func setting(c isolate.Cgroup, controller, v1, v2 string) string {
	if c.V2 {
		v1 = v2
	}
	data, _ := os.ReadFile(c.Bases[controller] + c.Path + "/" + v1)
	return strings.TrimSpace(string(data))
}

func (r *rig) wantRunning(orders ...order) {
	r.t.Helper()
	r.Sync()
	for _, o := range orders {
		if p := r.Latest(o.Id); p.Phase != cell.Progress_RUNNING || p.Restarts != 0 || !running(int(p.Pid)) {
			r.t.Fatalf("placement %d has come to harm: %v", o.Id, p)
		}
	}
}

// enclose returns a wrapper for startProcess that runs the borglet in a cgroup of its own, which belongs to uid.
func (r *rig) enclose(ram int64, uid int) string {
	r.t.Helper()
	// On v2, a tree is what lets the test's own cgroup have children.
	neighbour, err := isolate.Here.Open(r.t.TempDir(), ram, false)
	check(r.t, err)
	c := neighbour.Top
	c.Path = strings.Replace(c.Path, "borglet", "enclosure", 1)
	var wrapper strings.Builder
	for _, base := range c.Bases {
		if dir := base + c.Path; os.Mkdir(dir, 0o755) == nil {
			fmt.Fprintf(&wrapper, "echo $$ >%s/cgroup.procs && ", dir)
			for _, name := range []string{"", "cgroup.procs", "cgroup.subtree_control", "tasks"} {
				_ = os.Chown(filepath.Join(dir, name), uid, uid) // Each version has only some of these.
			}
		}
	}
	limit := map[bool]string{false: "/memory.limit_in_bytes", true: "/memory.max"}[c.V2]
	check(r.t, os.WriteFile(c.Bases["memory"]+c.Path+limit, fmt.Append(nil, ram), 0))
	r.t.Cleanup(func() {
		r.tearDown()
		r.borglet = nil
		check(r.t, c.Remove())
		neighbour.Release()
	})
	return wrapper.String()
}

// asUser returns a wrapper for startProcess that runs the borglet without root.
func (r *rig) asUser(uid int) string {
	r.t.Helper()
	if os.Geteuid() != 0 {
		return plainly
	}
	private := filepath.Dir(r.config.Dir)
	for _, dir := range []string{filepath.Dir(filepath.Dir(private)), filepath.Dir(private), private} {
		check(r.t, os.Chown(dir, uid, uid))
	}
	return fmt.Sprintf("%s=%d %s", userVariable, uid, plainly)
}

func TestIsolationBeginsBeforeTheFirstInstruction(t *testing.T) {
	r := confined(t).start()
	top := r.top()
	if info := r.Info(); info.Isolation != map[bool]string{false: "cgroup v1", true: "cgroup v2"}[top.V2] {
		t.Errorf("the machine is %v", info)
	}
	for class, o := range map[string]order{"prod": r.batch("").prod(), "non-prod": r.batch("")} {
		o.spec.Argv = []string{"cat", "/proc/self/oom_score_adj", "/proc/self/cgroup"}
		score, memberships, _ := strings.Cut(r.run(o), "\n")
		wantText(t, score, map[string]string{"prod": "0", "non-prod": "1000"}[class])
		hierarchies := map[string]bool{}
		for _, base := range top.Bases {
			hierarchies[base] = true
		}
		if strings.Count(memberships, fmt.Sprintf("%s/%s/%d.0\n", top.Path, class, o.Id)) != len(hierarchies) {
			t.Errorf("a %s task began in\n%s", class, memberships)
		}
		if top.Child(class).Child(fmt.Sprint(o.Id, ".0")).Exists() {
			t.Error("its cgroup has outlived it")
		}
	}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/cgroup", r.keeperPID()))
	for _, thread := range threads {
		if memberships, _ := os.ReadFile(thread); strings.Contains(string(memberships), top.Path) {
			t.Errorf("the keeper has stayed in\n%s", memberships)
		}
	}
	if score, _ := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", r.keeperPID())); !slices.Contains([]string{"0\n", "-999\n"}, string(score)) {
		t.Errorf("the keeper's OOM score is %s", score)
	}
}

func TestIsolationIsEachTasksOwnWhenManyStartTogether(t *testing.T) {
	r := confined(t).start()
	var orders []order
	for i := range 24 {
		o := r.batch("")
		if o.spec.Argv = []string{"cat", "/proc/self/oom_score_adj", "/proc/self/cgroup"}; i%3 == 0 {
			o = o.prod()
		}
		orders = append(orders, o)
	}
	r.place(orders...)
	for i, o := range orders {
		wantExit(t, r.end(o), cell.Exit_EXITED, 0)
		score, memberships, _ := strings.Cut(r.stdout(o), "\n")
		wantText(t, score, map[bool]string{true: "0", false: "1000"}[i%3 == 0])
		if !strings.Contains(memberships, fmt.Sprintf("/%d.0\n", o.Id)) {
			t.Errorf("placement %d began in\n%s", o.Id, memberships)
		}
	}
}

func TestIsolationLeavesNoCgroupBehind(t *testing.T) {
	r := confined(t).startProcess(plainly)
	top, o := r.top(), r.batch("echo up; "+gate("go"))
	r.launch(o)
	r.down()
	r.start()
	r.AwaitPhase(o.Id, cell.Progress_RUNNING)
	r.down()
	if !top.Child("prod").Exists() {
		t.Error("the tree was pruned while it had a task")
	}
	r.open(o, "go")
	eventually(t, "the keeper has removed the tree", func() bool { return !top.Exists() })

	r.start()
	r.launch(r.service(idle))
	check(t, r.borglet.Shutdown(context.Background()))
	if r.borglet = nil; top.Exists() {
		t.Error("a shutdown has left the tree")
	}
}

func TestIsolationClearsUpAfterANeighbourThatWasKilled(t *testing.T) {
	r := confined(t).startProcess(plainly)
	pid := r.launch(r.service("echo up; exec sleep 1000"))
	r.down()
	r.killKeeper()
	check(t, syscall.Kill(pid, syscall.SIGKILL))
	awaitGone(t, pid)
	neighbour := confined(t).start()
	eventually(t, "the tree is gone", func() bool {
		neighbour.restart()
		return !r.top().Exists()
	})
}

func TestIsolationHoldsAProcessThatLeavesItsSession(t *testing.T) {
	r := confined(t).start()
	const daemon = `setsid sh -c 'echo $$; : >left; exec sleep 1000' & until [ -e left ]; do sleep 0.01; done; `
	if pid, _ := strconv.Atoi(strings.TrimSpace(r.run(r.batch(daemon)))); pid == 0 || running(pid) {
		t.Errorf("process %d has outlived its task", pid)
	}

	orphaned := r.batch(daemon + gate("go"))
	main := r.launch(orphaned)
	pid, _ := strconv.Atoi(strings.TrimSpace(r.stdout(orphaned)))
	r.down()
	r.killKeeper()
	r.open(orphaned, "go")
	awaitGone(t, main)
	r.start()
	if r.end(orphaned); running(pid) {
		t.Errorf("process %d has outlived a task that ended unseen", pid)
	}
}

func TestIsolationEndsATaskThatOutgrowsItsMemory(t *testing.T) {
	r := confined(t).start()
	bystander, whole, child, faker := r.service(idle), r.hog(128, "take 256"), r.hog(192, "fork", "take 384"), r.batch("kill -9 $$")
	r.launch(bystander)
	r.place(whole, child, faker)
	wantExit(t, r.end(whole), cell.Exit_OVER_LIMIT, 137, "its own memory limit of 128MiB", "peak of 128MiB", `ram = "192MiB"`)
	wantExit(t, r.end(child), cell.Exit_OVER_LIMIT, 137, "its own memory limit of 192MiB")
	wantExit(t, r.end(faker), cell.Exit_EXITED, 137, "SIGKILL")
	if peak := r.end(whole).Peak; peak.GetRamBytes() != 128*cell.MiB {
		t.Errorf("its peak is %v", peak)
	}
	r.wantRunning(bystander)
}

func TestIsolationOfMemoryHoldsWithoutTheBorglet(t *testing.T) {
	r := confined(t).start()
	o := r.hog(192, "say up", "await go", "fork", "take 384")
	pid := r.launch(o)
	r.down()
	r.open(o, "go")
	awaitGone(t, pid)
	r.start()
	wantExit(t, r.end(o), cell.Exit_OVER_LIMIT, 137, "its own memory limit")
}

func TestIsolationEndsATaskThatForksWithoutEnd(t *testing.T) {
	r := confined(t).start()
	bystander := r.batch("echo up; " + gate("go") + "; /bin/true")
	r.launch(bystander)
	// The outer shell outlives the one that fails to fork.
	bomb := r.batch(`sh -c 'i=0; while [ $((i += 1)) -lt 2000 ]; do read -r _ <&3 & done' 3<&1; exec sleep 1000`)
	bomb.spec.Resources.RamBytes = cell.DefaultRAM
	r.place(bomb)
	wantExit(t, r.end(bomb), cell.Exit_OVER_LIMIT, 137, "its own limit of 1024 processes")
	r.open(bystander, "go")
	wantExit(t, r.end(bystander), cell.Exit_EXITED, 0)
}

// filling writes that many MiB, slowly enough to be caught on the way.
func filling(mebibytes int, path string) string {
	return fmt.Sprintf("for i in $(seq %d); do dd if=/dev/zero bs=1024k count=2 2>/dev/null; sleep 0.02; done >%s; exec sleep 1000", mebibytes/2, path)
}

func TestIsolationEndsATaskThatOutgrowsItsDisk(t *testing.T) {
	r := confined(t).start()
	modest, plain := r.batch("echo up; "+filling(4, "file")), r.batch(filling(32, "file"))
	hidden := r.batch("exec 3>file; rm file; " + filling(32, "&3"))
	for _, o := range []order{modest, plain, hidden} {
		o.spec.Resources.DiskBytes = 8 * cell.MiB
	}
	r.launch(modest)
	r.place(plain, hidden)
	for _, o := range []order{plain, hidden} {
		wantExit(t, r.end(o), cell.Exit_OVER_LIMIT, 137, "its own disk limit of 8MiB", "try disk = ")
		if peak := r.end(o).Peak; peak.GetDiskBytes() <= 8*cell.MiB {
			t.Errorf("its peak is %v", peak)
		}
	}
	r.wantRunning(modest)
}

func TestIsolationKeepsATaskThatAsksForNoDiskFromFillingIt(t *testing.T) {
	r := confined(t)
	r.onSmallDisk("192m")
	bystander, filler := r.service("echo up; while sleep 0.05; do date >file; done"), r.batch(filling(180, "file"))
	r.launch(bystander)
	r.place(filler)
	wantExit(t, r.end(filler), cell.Exit_OVER_LIMIT, 137, "asked for no disk")
	r.wantRunning(bystander)
}

func TestIsolationSharesTheCPUByWeightAndProdFirst(t *testing.T) {
	r := confined(t).start()
	small, large := r.service(idle).withCores(1), r.service(idle).withCores(4).prod()
	r.launch(small)
	r.launch(large)
	top := r.top()
	weight := func(class string, o order) int {
		group := top.Child(class).Child(fmt.Sprint(o.Id, ".0"))
		if quota := setting(group, "cpu", "cpu.cfs_quota_us", "cpu.max"); quota != "-1" && !strings.HasPrefix(quota, "max") {
			t.Errorf("a task has the quota %q", quota)
		}
		weight, _ := strconv.Atoi(setting(group, "cpu", "cpu.shares", "cpu.weight"))
		return weight
	}
	if one, four := weight("non-prod", small), weight("prod", large); one == 0 || four != 4*one {
		t.Errorf("one core weighs %d, and four %d", one, four)
	}
	eventually(t, "non-prod yields", func() bool { return setting(top.Child("non-prod"), "cpu", "cpu.idle", "cpu.idle") == "1" })
}

func TestIsolationNeitherStarvesNorEvictsForCPU(t *testing.T) {
	r := confined(t).start()
	spinner := r.batch(`for i in $(seq $(nproc)); do while :; do :; done & done; echo up; wait`).prod()
	spinner.spec.TimeLimit = durationpb.New(time.Minute)
	r.launch(spinner)
	wantText(t, r.run(r.batch(`i=0; while [ $((i += 1)) -lt 200 ]; do :; done; echo done`)), "done\n")
	r.wantRunning(spinner)
}

func TestIsolationNestsTasksInTheirAlloc(t *testing.T) {
	r := confined(t).start()
	alloc := r.alloc(1).prod()
	alloc.spec.Resources.RamBytes, alloc.spec.Resources.DiskBytes = 512*cell.MiB, 8*cell.MiB
	tenant := r.batch("cat /proc/self/cgroup; " + gate("go") + "; " + filling(32, `"$BORG_ALLOC_DIR/file"`))
	tenant.AllocId = alloc.Id
	r.place(alloc)
	r.launch(tenant)
	group := r.top().Child("prod").Child(fmt.Sprint("alloc-", alloc.Id))
	if memberships := r.stdout(tenant); !strings.Contains(memberships, fmt.Sprintf("%s/%d.0\n", group.Path, tenant.Id)) {
		t.Errorf("the tenant is in\n%s", memberships)
	}
	wantText(t, setting(group, "memory", "memory.limit_in_bytes", "memory.max"), fmt.Sprint(512*cell.MiB))
	eventually(t, "the alloc's usage includes its tenant's", func() bool { return r.usageOf(alloc).ram > 0 })
	r.open(tenant, "go")
	wantExit(t, r.end(tenant), cell.Exit_OVER_LIMIT, 137, "its alloc's folder outgrew")
	r.place(alloc.stopping())
	eventually(t, "the alloc's cgroup is gone", func() bool { return !group.Exists() })
}

func TestIsolationHidesTheGPUsOfOthers(t *testing.T) {
	r := confined(t).startWithGPUs("1,0")
	// No driver stands behind these, so opening one that is allowed fails in another way.
	o := r.batch("echo up; "+gate("go")+`; for n in 0 1 2 255; do cat gpu$n 2>&1 | grep -q "not permitted" || echo $n; done`).withGPUs(1000, 0)
	r.launch(o)
	for _, minor := range []uint32{0, 1, 2, 255} {
		path := r.workFile(o, fmt.Sprint("gpu", minor))
		check(t, unix.Mknod(path, unix.S_IFCHR|0o444, int(unix.Mkdev(195, minor))))
	}
	r.open(o, "go")
	wantText(t, r.run(o), "up\n1\n255\n")
}

func TestIsolationKeepsOwnersApartOutsideTheirFoldersToo(t *testing.T) {
	r := confined(t).start()
	shared, err := os.MkdirTemp("/tmp", "shared-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(shared)) })
	check(t, os.Chmod(shared, 0o777|os.ModeSticky))
	ada := r.service(fmt.Sprintf(`echo secret | tee file "$TMPDIR/file" %s/file; exec sleep 1000`, shared))
	pid := r.launch(ada)
	eventually(t, "the file is written", func() bool { return exists(shared + "/file") })

	bob := r.batch("")
	bob.spec.Owner, bob.launch.Uid = "bob", bobUID
	bob.spec.Argv = []string{"sh", "-c", fmt.Sprintf(`exec 2>/dev/null; for f; do true <"$f" && echo "read $f"; done
		for p in %d %d %d; do kill -0 $p && echo "signalled $p"; done; echo tried`, pid, r.keeperPID(), os.Getpid()), "sh",
		shared + "/file", fmt.Sprintf("/proc/%d/environ", pid), fmt.Sprintf("/proc/%d/cwd/file", pid)}
	check(t, filepath.WalkDir(r.config.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() { // The machine's key is among these.
			bob.spec.Argv = append(bob.spec.Argv, path)
		}
		return err
	}))
	wantText(t, r.run(bob), "tried\n")
}

func TestIsolationFollowsAnOwnerWhoIsMappedAnew(t *testing.T) {
	r := confined(t).start()
	alloc := r.alloc(1)
	before := r.batch(`id -u; id -G; stat -c %u:%g . data; echo more >>"$BORG_ALLOC_DIR/file"`)
	before.AllocId, before.spec.Files = alloc.Id, map[string]string{"data": ""}
	r.place(alloc)
	wantText(t, r.run(before), fmt.Sprintf("%d\n%[1]d\n%[1]d:%[1]d\n%[1]d:%[1]d\n", adaUID))

	// The same version of the same job, while the machine still knows it.
	after := r.batch("")
	after.JobId, after.AllocId, after.launch.Version = before.JobId, alloc.Id, before.launch.Version
	after.launch.Uid, after.launch.Gids = 4100, []uint32{4200, 4300}
	wantText(t, r.run(after), "4100\n4200 4300\n4100:4200\n4100:4200\n")

	wheel := r.batch("true")
	wheel.launch.Gids = []uint32{4200, 0}
	r.place(wheel)
	wantExit(t, r.end(wheel), cell.Exit_REFUSED, noCode, "never run as root")
}

func TestIsolationWorksWithoutRootInADelegatedCgroup(t *testing.T) {
	r := confined(t)
	r.config.RAM = 0
	r.startProcess(r.enclose(cell.GiB, adaUID) + r.asUser(adaUID))
	if info := r.Info(); info.Isolation == "" || info.SoleOwner == "" || info.Capacity.RamBytes != cell.GiB {
		t.Errorf("the machine is %v", info)
	}
	o := r.hog(128, "take 256")
	r.place(o)
	wantExit(t, r.end(o), cell.Exit_OVER_LIMIT, 137, "peak of 128MiB")
}

func TestIsolationWithoutCgroupsIsBySamplingAndLendsNothing(t *testing.T) {
	r := newRig(t)
	r.config.ReclaimAfter = time.Millisecond
	r.startProcess(r.asUser(adaUID))
	if info := r.Info(); info.Isolation != "" && os.Geteuid() != 0 {
		t.Skip("only root can take this user's cgroups away")
	} else if info.Isolation != "" || len(info.Unenforced) == 0 {
		t.Errorf("the machine is %v", info)
	}
	service, o := r.service(idle).prod(), r.hog(192, "fork", "take 256", "await never")
	r.launch(service)
	r.place(o)
	wantExit(t, r.end(o), cell.Exit_OVER_LIMIT, 137, "its own memory limit of 192MiB")
	eventually(t, "the service is sampled", func() bool { return r.usageOf(service).ram > 0 })
	if usage := r.Usage(); usage.Reclaimed.Amount() != (cell.Amount{}) || r.usageOf(service).reservedRAM != service.spec.Resources.RamBytes {
		t.Errorf("the usage is %v", usage)
	}
}
