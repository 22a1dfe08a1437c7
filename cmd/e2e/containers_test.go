//go:build linux

package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"borgcell/cell/registry/registrytest"
	"borgcell/cmd/internal/testbed"
)

// newContainerCell has no machines yet.
func newContainerCell(t *testing.T) (*rig, *registrytest.Registry) {
	t.Parallel()
	if os.Geteuid() != 0 || exec.Command("sh", "-c", "PATH=$PATH:/usr/sbin command -v runc").Run() != nil {
		t.Skip("it needs root and runc")
	}
	return newCell(t), registrytest.Start(t)
}

// imageSaying has a word in /word, which its own command prints.
func imageSaying(t *testing.T, word string) v1.Image {
	return registrytest.Image(v1.Config{Cmd: []string{"cat", "/word"}}, registrytest.Busybox(t), registrytest.Layer(registrytest.Entry{Name: "word", Contents: word}))
}

func TestAContainerFromARegistryServesThroughABorgletRestart(t *testing.T) {
	r, registry := newContainerCell(t)
	reference, first := registry.Push("site:1", imageSaying(t, "one"))
	example := func(verb string, flags ...string) string {
		return r.borgcfg(append([]string{verb, filepath.Join(examplesDir(), "container.borg"), "--var", "IMAGE=" + reference}, flags...)...)
	}
	r.startBorglet("bare", "--runtime", "none")
	example("up", "--detach")
	wantText(t, r.borgcfg("why", "pages"), "1 machine cannot run containers (bare: its borglet has --runtime none)")

	// The tag moves before any task has started.
	_, second := registry.Push("site:1", imageSaying(t, "two"))
	r.startBorglet("m1")
	r.borgcfg("wait", "pages")
	serves := func() {
		t.Helper()
		for _, task := range r.tasks("pages") {
			r.await(task.Name+" serves", func() bool {
				_, page, _ := r.get(&http.Transport{DisableKeepAlives: true}, fmt.Sprintf("http://127.0.0.1:%d/", task.Ports["http"]), "")
				return page == "Hello from a container\n"
			})
		}
	}
	serves()
	r.borglets["m1"].Kill()
	serves()
	r.startBorglet("m1")
	wantText(t, r.borgcfg("run", "--image", reference), "two")
	serves()
	for _, task := range r.tasks("pages") {
		if task.Attempt != 1 || task.State != "running" {
			t.Errorf("the borglet's restart has disturbed %v", task)
		}
	}
	wantText(t, example("diff"), fmt.Sprintf("~ image: %[1]s (%.19[2]s) -> %[1]s (%.19[3]s)", reference, first, second))
	wantText(t, r.borgcfg("run", "--image", reference+"@"+first), "one")
}

func TestAPrivateImageNeedsItsOwnersLogin(t *testing.T) {
	r, registry := newContainerCell(t)
	r.startBorglet("m1")
	reference, digest := registry.Push("private/app:1", imageSaying(t, "classified"))
	run := func(code int, flags ...string) string {
		return r.expect(code, r.Command("borgcfg", append([]string{"run"}, flags...)...))
	}
	wantText(t, run(125, "--image", reference), "wants a login")
	wantText(t, run(125, "--image", reference, "--image-secret", "login"), "there is no secret admin/login")
	r.setSecret("login", registrytest.Login)
	wantText(t, run(0, "--image", reference, "--image-secret", "login"), "classified")

	r.borgcfg("user", "add", "bob")
	r.borgcfg("quota", "set", "bob", "--band", "batch", "--cpu", "1")
	if said := run(126, "--owner", "bob", "--image", reference+"@"+digest); !strings.Contains(said, "wants a login") || strings.Contains(said, "classified") {
		t.Errorf("knowing the digest, bob got %q", said)
	}
}

func TestEveryPullUsesTheLatestLogin(t *testing.T) {
	r, registry := newContainerCell(t)
	r.startBorglet("m1")
	reference, digest := registry.Push("private/app:1", imageSaying(t, ""))
	r.setSecret("login", "ada:expired")
	r.borgcfg("up", "--detach", r.jobFile(`service(name = "web", image = "%s@%s", image_secret = "login", command = "exec sleep 600", backoff = "10ms")`, reference, digest))
	r.await("the pull has failed", func() bool { return strings.Contains(r.borgcfg("get", "events", "web"), "refuses the login") })
	r.setSecret("login", registrytest.Login)
	r.await("the same version runs", func() bool { task := r.tasks("web")[0]; return task.State == "running" && task.Version == 1 })
}

func TestAnImageArchiveIsCheckedAndUploaded(t *testing.T) {
	r, _ := newContainerCell(t)
	r.startBorglet("m1")
	const job = `batch(name = "saved", image = "./saved.tar")`
	r.check(os.WriteFile(r.path("saved.tar"), registrytest.Saved(imageSaying(t, "from an archive")), 0o644))
	wantText(t, r.borgcfg("up", r.jobFile(job)), "Uploaded saved.tar")
	wantText(t, r.borgcfg("logs", "saved"), "from an archive")

	r.check(os.WriteFile(r.path("saved.tar"), registrytest.Tar(registrytest.Entry{Name: strings.Repeat("../", 20) + r.path("planted")}), 0o644))
	wantText(t, r.expect(2, r.Command("borgcfg", "up", r.jobFile(job))), "saved.tar cannot be run as an image", "it leads outside")
	if _, err := os.Lstat(r.path("planted")); err == nil {
		t.Error("the archive has written outside its folder")
	}
}

func TestAContainerHasItsVolumesSecretsAndAlloc(t *testing.T) {
	r, registry := newContainerCell(t)
	r.check(os.Mkdir(r.path("shared"), 0o777))
	r.check(errors.Join(os.Chmod(r.path("shared"), 0o777), os.WriteFile(r.path("shared", "fact"), []byte("host's"), 0o644)))
	r.startBorglet("m1", "--allow-path", r.path("shared"))
	r.setSecret("key", "hush")
	reference, _ := registry.Push("app:1", imageSaying(t, ""))
	for _, round := range []string{"1", "2"} {
		r.borgcfg("up", r.jobFile(`
batch(
    name = "keep", image = %q, secrets = ["key", secret("key", env = "KEY")],
    volumes = {"/var/lib/data": "data", "near": "other", "/mnt": host_path(%q, read_only = True)},
    command = "set -e; echo %s >>/var/lib/data/rounds; touch near/x; if touch /mnt/x; then exit 1; fi; echo $(cat /var/lib/data/rounds secrets/key) $KEY $(cat /mnt/fact)",
)`, reference, r.path("shared"), round))
	}
	wantText(t, r.borgcfg("logs", "keep"), "1 2 hush hush host's")
	for volumes, want := range map[string]string{
		fmt.Sprintf(`{"near": "other", %q: "data"}`, r.path()): `its volume at "near" is a link to`,
		`{"/word": "data"}`: `the image has a file at or above "/word"`,
	} {
		wantText(t, r.expect(1, r.Command("borgcfg", "up", r.jobFile(`batch(name = "keep", image = %q, volumes = %s)`, reference, volumes))), want)
	}

	r.borgcfg("up", r.jobFile(`
alloc_set(name = "pair", cpu = 0.5, ram = "1GiB")
batch(name = "outside", alloc = "pair", command = "echo folder >$BORG_ALLOC_DIR/a; echo memory >/dev/shm/b; until test -e $BORG_ALLOC_DIR/done; do sleep 0.01; done")
batch(name = "inside", alloc = "pair", image = %q, command = "until test -s /dev/shm/b; do sleep 0.01; done; echo $(cat $BORG_ALLOC_DIR/a /dev/shm/b); touch $BORG_ALLOC_DIR/done")
`, reference))
	wantText(t, r.borgcfg("logs", "inside"), "folder memory")
}

func TestAContainerHasChecksExecSidecarsTemplatesAndNames(t *testing.T) {
	r, registry := newContainerCell(t)
	r.startBorglet("m1")
	config := v1.Config{Env: []string{"PATH=/opt/bin:/bin", "FROM=image"}, WorkingDir: "/opt"}
	reference, _ := registry.Push("app:1", registrytest.Image(config, registrytest.Busybox(t),
		registrytest.Layer(registrytest.Entry{Name: "opt/bin/tool", Mode: 0o755, Contents: "#!/bin/sh\necho tool in $(pwd) from $FROM as $(id -un)\n"})))
	const job = `
service(
    name = "boxed", image = %q, ram = %q, ports = ["http"], update = rollout(healthy_for = "0s"),
    command = "echo started; echo served >/opt/index.html; exec env -i /bin/httpd -f -p $BORG_PORT_HTTP",
    health = command_check(["tool"]),
    templates = {"peers": template(addresses("boxed", each = "peer {index}"), command = "cat /task/peers >/opt/reloaded")},
    sidecars = [sidecar("ship", stdin = "stdout", command = "read line; echo $line from ${FROM:-outside} >shipped; exec cat")],
)`
	r.borgcfg("up", r.jobFile(job, reference, "64MiB"))
	inside := func(script string) string { return r.borgcfg("exec", "boxed/0", "--", "sh", "-c", script) }
	wantText(t, inside("tool"), "tool in /opt from image as admin")
	wantText(t, inside("until grep peer reloaded && grep started /task/shipped; do sleep 0.01; done"), "peer 0", "started from outside")
	wantText(t, inside("wget -qO- http://boxed.admin.local.borg:$BORG_PORT_HTTP/"), "served")

	pid := r.tasks("boxed")[0].Pid
	r.borgcfg("up", r.jobFile(job, reference, "128MiB"))
	if limit := r.cgroupSetting(pid, "memory", "memory.limit_in_bytes", "memory.max"); limit != "134217728" {
		t.Errorf("after a resize its limit is %s", limit)
	}

	// The server has dropped its environment, so a new keeper must know the image's from its own records.
	keeper := r.keeperOf(r.tasks("boxed")[0].Pid)
	r.check(syscall.Kill(keeper, syscall.SIGKILL))
	r.await("the keeper is gone", func() bool { return !testbed.Alive(keeper) })
	r.await("exec works again", func() bool {
		output, _ := r.Command("borgcfg", "exec", "boxed/0", "--", "tool").Output()
		return string(output) == "tool in /opt from image as admin\n"
	})
	if task := r.tasks("boxed")[0]; task.Attempt != 1 {
		t.Errorf("it did not outlive its keeper: %v", task)
	}
}
