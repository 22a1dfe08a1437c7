//go:build linux

package e2e_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
)

func TestABorgletWithoutCgroupsSaysSo(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	command := r.Command("borglet", r.joinArgs("m1")...)
	if os.Geteuid() == 0 {
		r.check(os.Mkdir(r.path("m1"), 0o700))
		r.check(os.Chown(r.path("m1"), nobody, nobody))
		r.check(os.Chown(r.path("races"), nobody, nobody))
		command.Dir, command.SysProcAttr = r.Dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	r.check(r.spawn(command).AwaitReady(r.ctx))
	if os.Geteuid() != 0 && r.machines("m1")[0].Isolation != "none" {
		t.Skip("this user has been given a cgroup, and only root can be one that has not")
	}
	want := regexp.MustCompile(`(?m)^m1 .* none +.*CPU.*it is not root`)
	if got := r.borgcfg("get", "machines"); !want.MatchString(got) {
		t.Errorf("get machines does not match %s:\n%s", want, got)
	}
}

func TestTheTestbedRemovesTheCgroupsOfKilledBorglets(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root is sure to get cgroups")
	}
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	r.borgcfg("up", r.jobFile(`service(name = "web", command = "gate never")`))
	memberships, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", r.tasks("web")[0].Pid))
	r.check(err)
	tree := regexp.MustCompile(`borglet-\w+`).FindString(string(memberships))
	find := func() (found []string) {
		// Other tests' cgroups come and go meanwhile, so errors mean nothing.
		_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
			if filepath.Base(path) == tree {
				found = append(found, path)
			}
			return nil
		})
		return found
	}
	if len(find()) == 0 {
		t.Fatalf("the task is in no borglet's cgroup:\n%s", memberships)
	}
	r.check(r.Close())
	if left := find(); len(left) > 0 {
		t.Errorf("these are left: %v", left)
	}
}
