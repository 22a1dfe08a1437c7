//go:build linux

package e2e_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
)

func (r *rig) setSecret(name, value string, flags ...string) string {
	r.t.Helper()
	command := r.Command("borgcfg", append([]string{"secret", "set", name}, flags...)...)
	command.Stdin = strings.NewReader(value)
	return r.expect(0, command)
}

// filesHolding searches every file of the cell's daemons, without following links.
func (r *rig) filesHolding(text string, folders ...string) (found []string) {
	for _, folder := range folders {
		r.check(filepath.WalkDir(r.path(folder), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) { // A file may have gone meanwhile.
					found = append(found, path)
				}
			}
			return nil
		}))
	}
	return found
}

func TestASecretReachesItsTasksAndNothingElse(t *testing.T) {
	t.Parallel()
	const first, second = "correct-horse-battery", "staple-of-another-kind"
	r := newCell(t)
	r.startBorglet("m1")
	r.startBorglet("m2", "--pool", "elsewhere")
	r.addUser("bob", "user")
	file := r.jobFile(`service(name = "app", backoff = "10ms", secrets = ["key", secret("key", env = "KEY")], grace = "0s", update = rollout(healthy_for = "0s"),
		command = 'echo started; record "$KEY, $(wc -c <secrets/key) bytes"; gate never')`)
	wantText(t, r.expect(1, r.Command("borgcfg", "up", file)), "admin/app needs the secret admin/key, and there is none")

	shown := r.setSecret("key", first+"\n") + r.borgcfg("up", "--detach", file)
	awaitStarts := func(value string, size, count int) {
		t.Helper()
		line := fmt.Sprintf("%s, %d bytes", value, size)
		r.await(fmt.Sprintf("the ledger has %q %d times", line, count), func() bool { return r.ledger()[line] == count })
	}
	awaitStarts(first, len(first)+1, 1)
	r.borgcfg("wait", "app")
	wantText(t, r.setSecret("key", first+"\n"), "has that value already")
	wantText(t, r.expect(1, r.Command("borgcfg", "secret", "delete", "key")), "is used by admin/app")
	wantText(t, r.expect(0, r.as("bob", "get", "secrets")), "No secrets")
	wantText(t, r.expect(1, r.as("bob", "diff", file)), "needs the secret bob/key")
	request := &api.FetchSecretsRequest{PlacementId: r.logReplies("app")[0].Cursor.PlacementId}
	if reply, err := api.NewEnrolmentClient(r.dialMaster(r.credentialsOf("m2"))).FetchSecrets(r.ctx, request); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a machine without the task got %v and %v", reply, err)
	}

	// A restart keeps the value of its version, and needs neither a master nor the borglet that fetched it.
	shown += r.setSecret("key", second, "--no-rollout")
	diff := r.spawn(r.Command("borgcfg", "diff", file))
	diff.ExitCode(r.ctx)
	wantText(t, diff.Output(), `secrets["key"]`, "revision")
	pid := r.tasks("app")[0].Pid
	r.Master.Kill()
	r.borglets["m1"].Kill()
	r.startBorglet("m1")
	r.check(syscall.Kill(int(pid), syscall.SIGKILL))
	awaitStarts(first, len(first)+1, 2)
	r.restartMaster()

	r.borgcfg("backup", r.path("cell.backup"))
	r.Master.Kill()
	r.restoreMaster(r.path("cell.backup"))
	shown += diff.Output() + r.borgcfg("get", "events") + r.borgcfg("get", "secrets", "-o", "json") + r.borgcfg("status", "app") + r.Master.Output() + r.borglets["m1"].Output()
	r.borgcfg("up", "--yes", "--detach", file)
	awaitStarts(second, len(second), 1)
	wantText(t, r.setSecret("key", first), "rolling out to admin/app")
	awaitStarts(first, len(first), 1)

	for _, value := range []string{first, second} {
		if found := r.filesHolding(value, "master", "old", "m1", "m2"); len(found) > 0 || strings.Contains(shown, value) {
			t.Errorf("a secret is in the clear in %v, or in:\n%s", found, shown)
		}
	}
	kept := r.secretFolders()
	r.borgcfg("down", "app")
	r.awaitEnd("app")
	for _, folder := range kept {
		if _, err := os.Stat(folder); err == nil {
			t.Errorf("%s outlasts its task", folder)
		}
	}
	if len(kept) == 0 {
		t.Error("no machine kept the secret in memory")
	}
	r.borgcfg("secret", "delete", "key")
	wantText(t, r.borgcfg("secret", "list"), "No secrets")
}

// secretFolders returns those in which the cell's machines hold secrets, in memory.
func (r *rig) secretFolders() (folders []string) {
	for _, pattern := range []string{r.path("*", "secret-links", "*"), r.path("*", "borglet", "secret-links", "*")} {
		links, _ := filepath.Glob(pattern) // The patterns are well formed.
		for _, link := range links {
			if folder, err := os.Readlink(link); err == nil {
				folders = append(folders, folder)
			}
		}
	}
	return folders
}
