//go:build linux

package borglet

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borglet/borglettest"
	"borgcell/borglet/keeper"
	"borgcell/cell"
	"borgcell/cell/registry/registrytest"
)

type imageFile = registrytest.Entry

// harbour is a rig that runs containers, and a registry.
type harbour struct {
	*rig
	registry *registrytest.Registry
}

func newHarbour(t testing.TB, runtime string) harbour {
	t.Helper()
	if os.Geteuid() != 0 || lookUp([]string{runtime}, taskPath(os.Getenv("PATH"), true)) == "" {
		t.Skip("it needs root and " + runtime)
	}
	h := harbour{newRig(t), registrytest.Start(t)}
	h.config.Runtime, h.config.ReclaimAfter = runtime, time.Millisecond
	return h
}

func startedHarbour(t *testing.T) harbour {
	t.Helper()
	t.Parallel()
	h := newHarbour(t, "runc")
	h.start()
	return h
}

// push returns an image of busybox and further layers.
func (h harbour) push(config v1.Config, layers ...v1.Layer) *cell.Image {
	h.t.Helper()
	reference, digest := h.registry.Push("app:1", registrytest.Image(config, append([]v1.Layer{registrytest.Busybox(h.t)}, layers...)...))
	return &cell.Image{Reference: reference, Digest: digest}
}

func (o order) inImage(image *cell.Image) order {
	o.spec.Image = image
	return o
}

func (h harbour) inImages(pattern string) []string {
	found, _ := filepath.Glob(filepath.Join(h.config.Dir, workDir, imagesDir, pattern))
	return found
}

// This one is among those that run on cgroup v2 too.
func TestIsolationOfAContainerIsThatOfAnyTask(t *testing.T) {
	t.Parallel()
	for _, runtime := range []string{"runc", "crun"} {
		t.Run(runtime, func(t *testing.T) {
			t.Parallel()
			h := newHarbour(t, runtime)
			if h.start(); runtime == "crun" && !h.top().V2 && h.Info().Runtime == "" {
				wantText(t, h.Info().NoRuntime, "crun does not work where cgroup v1 and v2 both have controllers: install runc")
				return
			}
			wantText(t, h.Info().Runtime+h.Info().NoRuntime, runtime)
			image := h.push(v1.Config{})
			const script = "id -u; grep -e CapEff -e NoNewPrivs /proc/$$/status; cat /proc/$$/oom_score_adj; echo $$; exec sleep 1000"
			o := h.batch(script).inImage(image)
			pid := h.launch(o)
			want := fmt.Sprintf("%d\nCapEff:\t0000000000000000\nNoNewPrivs:\t1\n1000\n%d\n", adaUID, pid)
			eventually(t, "it has said "+want, func() bool { return h.stdout(o) == want })
			own, _ := os.ReadFile("/proc/self/cgroup")
			cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
			for line := range strings.Lines(string(cgroups)) {
				if !strings.HasSuffix(line, fmt.Sprintf("/non-prod/%d.0\n", o.Id)) && (h.top().V2 || strings.Contains(line, "memory") || !strings.Contains(string(own), line)) {
					t.Errorf("the container is in the cgroup %s", line)
				}
			}
			if mounts, _ := os.ReadFile("/proc/self/mountinfo"); strings.Contains(string(mounts), imagesDir) {
				t.Errorf("the machine has a container's mounts:\n%s", mounts)
			}
			h.place(o.stopping())
			wantExit(t, h.end(o), cell.Exit_STOPPED, 143)

			greedy, missing := h.batch("dd if=/dev/zero of=/dev/null bs=100M count=1").inImage(image), h.batch("").inImage(image)
			greedy.spec.Resources.RamBytes, missing.spec.Argv = 32*cell.MiB, []string{"absent"}
			h.place(greedy, missing)
			wantExit(t, h.end(greedy), cell.Exit_OVER_LIMIT, 137, "memory limit of 32MiB")
			wantExit(t, h.end(missing), cell.Exit_LAUNCH_FAILED, 127, "absent", "not found")
		})
	}
}

func TestAContainerServesThroughTheDeathOfBorgletAndKeeper(t *testing.T) {
	t.Parallel()
	h := newHarbour(t, "runc")
	h.config.ImageCache = 6 * cell.MiB
	h.startProcess(plainly)
	image := h.push(v1.Config{Cmd: []string{"sh", "-c", "echo up; exec httpd -f -p 127.0.0.1:$BORG_PORT_HTTP"}, WorkingDir: "/www"},
		registrytest.Layer(imageFile{Name: "www/index.html", Contents: "hello"}))
	o := h.service("").inImage(image)
	o.spec.Ports = []*cell.Port{{Name: "http"}}
	for taken := true; taken; _, taken = takenPort(o.Ports) {
		o.Ports = []uint32{5000 + rand.Uint32N(1000)} // Outgoing connections cannot take it meanwhile.
	}
	pid := h.launch(o)
	serves := func() bool {
		reply, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/", o.Ports[0]))
		if err != nil {
			return false
		}
		defer reply.Body.Close()
		page, _ := io.ReadAll(reply.Body)
		return string(page) == "hello"
	}
	eventually(t, "it serves", serves)
	h.down()
	h.killKeeper()
	h.config.ImageCache = 1 // So that the next borglet removes all that it does not know to be in use.
	h.start()
	h.borglet.agent.tidyImages(time.Now())
	if progress := h.AwaitPhase(o.Id, cell.Progress_RUNNING); int(progress.Pid) != pid || !serves() {
		t.Fatalf("it was process %d, and is now %v", pid, progress)
	}
	h.place(o.stopping())
	h.end(o)
	if h.borglet.agent.tidyImages(time.Now().Add(-keepImages)); len(h.inImages("*/[^.]*")) > 0 {
		t.Errorf("it has left %q", h.inImages("*/*"))
	}
}

// slowRuntime returns a runc that says when it is called, and then waits to be let on.
func slowRuntime(t *testing.T) (path string, awaitCall, letOn func()) {
	dir, err := os.MkdirTemp("", "runtime")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	path = filepath.Join(dir, "runc")
	script := fmt.Sprintf("#!/bin/sh\ntrap '' TERM; PATH=%s; touch $0.called; %s\nexec env --default-signal runc \"$@\"\n", taskPath(os.Getenv("PATH"), true), gate("$0.open"))
	syscall.ForkLock.RLock() // Or another test's child would hold it open for writing.
	err = os.WriteFile(path, []byte(script), 0o755)
	syscall.ForkLock.RUnlock()
	check(t, err)
	return path, func() { eventually(t, "the runtime is called", func() bool { return exists(path + ".called") }) },
		func() { check(t, os.WriteFile(path+".open", nil, 0o644)) }
}

func TestAContainerThatIsStillStartingIsNeitherLostNorMissedByAStop(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(h harbour, o order, letOn func()){
		"a new keeper waits for it": func(h harbour, _ order, letOn func()) {
			h.down()
			h.killKeeper()
			h.start().Sync()
			letOn()
		},
		"a new keeper finds it started": func(h harbour, _ order, letOn func()) {
			h.down()
			h.killKeeper()
			letOn()
			eventually(h.t, "it has started", func() bool { return len(h.inImages("bundles/*/pid")) > 0 })
			h.start()
		},
		"it is stopped": func(h harbour, o order, letOn func()) {
			h.place(o.stopping())
			eventually(h.t, "the keeper has the stop", func() bool { return h.borglet.folder.Recorded(keeper.Key{Placement: o.Id}).Stopped })
			letOn()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHarbour(t, "runc")
			runtime, awaitCall, letOn := slowRuntime(t)
			h.config.Runtime = runtime
			h.start()
			o := h.batch("echo $$; exec sleep 1000").inImage(h.push(v1.Config{}))
			o.spec.Grace = durationpb.New(time.Hour)
			h.place(o)
			awaitCall()
			if meanwhile(h, o, letOn); name != "it is stopped" {
				pid := h.AwaitPhase(o.Id, cell.Progress_RUNNING).Pid
				eventually(t, "the pid is the container's", func() bool { return h.stdout(o) == fmt.Sprintln(pid) })
				h.place(o.stopping())
			}
			if exit := h.end(o); exit.Cause != cell.Exit_STOPPED {
				t.Errorf("it ended with %v", exit)
			}
		})
	}
}

func TestAContainerThatStartsDuringAnUpgradeKeepsItsStatus(t *testing.T) {
	h := newHarbour(t, "runc")
	runtime, awaitCall, letOn := slowRuntime(t)
	h.config.Runtime = runtime
	h.start()
	o := h.batch("exit 7").inImage(h.push(v1.Config{}))
	h.place(o)
	awaitCall()
	h.upgradeTo(h.secondBinary())
	letOn()
	wantExit(t, h.end(o), cell.Exit_EXITED, 7)
}

func TestAContainerWithAGPUHasTheDevicesAndTheDriver(t *testing.T) {
	t.Parallel()
	h := newHarbour(t, "runc")
	root, err := os.MkdirTemp("", "driver") // A launch cannot see into the rig's private folder.
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(root) })
	libraries := filepath.Join(root, "usr/lib/x86_64-linux-gnu")
	check(t, errors.Join(os.MkdirAll(libraries, 0o755), os.WriteFile(libraries+"/libcuda.so.550", []byte("driver"), 0o644), os.Symlink("libcuda.so.550", libraries+"/libcuda.so.1"),
		os.Mkdir(root+"/dev", 0o755), os.Symlink(os.DevNull, root+"/dev/nvidiactl")))
	h.config.GPUs = new(2)
	h.start()
	agent := h.borglet.agent
	check(t, agent.ask(func() { agent.preparer.host.driverRoot = root }))
	image := h.push(v1.Config{})
	wantText(t, h.run(h.batch("echo >/dev/nvidiactl && echo $BORG_GPUS $(cat $LD_LIBRARY_PATH/libcuda.so.1)").inImage(image).withGPUs(1000, 1)), "1 driver\n")
	h.run(h.batch("test ! -e /dev/nvidiactl").inImage(image))
}

func TestAnImageFillsInWhatTheJobLeavesOut(t *testing.T) {
	h := startedHarbour(t)
	show := imageFile{Name: "app/show", Mode: 0o755, Contents: "#!/bin/sh\necho $(pwd) $HOME $(id -un) $A $B \"$@\"\n"}
	image := h.push(v1.Config{Entrypoint: []string{"show", "first"}, Cmd: []string{"default"}, Env: []string{"PATH=/app:/bin", "A=1", "B=2"}, WorkingDir: "/app"}, registrytest.Layer(show))
	owner := borglettest.TokenCreator
	wantText(t, h.run(h.batch("").inImage(image)), "/app /root "+owner+" 1 2 first default\n")

	o := h.batch("").inImage(&cell.Image{Reference: image.Reference, Digest: image.Digest, Args: []string{"given"}, Workdir: "/tmp"})
	o.spec.Env = map[string]string{"B": "3"}
	wantText(t, h.run(o), "/tmp /root "+owner+" 1 3 first given\n")
	wantText(t, h.run(h.batch("show alone").inImage(image)), "/app /root "+owner+" 1 2 alone\n")

	bare := h.push(v1.Config{})
	o = h.batch("pwd; cat note; echo made >result").inImage(bare)
	o.spec.Files = map[string]string{"note": "sent"}
	wantText(t, h.run(o), "/task\nsent")
	if !exists(h.workFile(o, "result")) {
		t.Error("what it wrote in /task is not in its folder")
	}
	o = h.batch("").inImage(bare)
	h.place(o)
	wantExit(t, h.end(o), cell.Exit_LAUNCH_FAILED, 126, "the job must give a command")
}

func TestLayersStackAndEachLaunchWritesOnItsOwnCopy(t *testing.T) {
	h := startedHarbour(t)
	lower := registrytest.Layer(imageFile{Name: "d/gone"}, imageFile{Name: "d/kept", Contents: "old"}, imageFile{Name: "d/opaque/hidden"}, imageFile{Name: "d/anew/hidden"})
	upper := registrytest.Layer(imageFile{Name: "d/.wh.gone"}, imageFile{Name: "d/opaque/shown"}, imageFile{Name: "d/opaque/.wh..wh..opq"},
		imageFile{Name: "d/.wh.anew"}, imageFile{Name: "d/anew/shown"}, imageFile{Name: "d", Type: tar.TypeDir, Mode: 0o555})
	image := h.push(v1.Config{}, upper, lower, upper)
	o := h.batch("set -e; cd /d; echo * */* $(cat kept); echo new >kept; rm /bin/id; mkdir /var; mv opaque /root/; touch /tmp/x; test $BORG_ATTEMPT = 2").inImage(image)
	o.spec.Retries = 1
	h.place(o)
	wantExit(t, h.end(o), cell.Exit_EXITED, 0)
	wantText(t, h.run(h.batch("cd /d; echo * */* $(cat kept)").inImage(image)), "anew kept opaque anew/shown opaque/shown old\n")

	o = h.batch("dd if=/dev/zero of=/big bs=1M count=3; while :; do sleep 0.01; done").inImage(image)
	o.spec.Resources.DiskBytes = cell.MiB
	h.place(o)
	wantExit(t, h.end(o), cell.Exit_OVER_LIMIT, 137, "disk limit of 1MiB")
}

func TestAContainerIsStoppedWithItsImagesSignal(t *testing.T) {
	h := startedHarbour(t)
	o := h.service("trap 'exit 7' USR1; echo up; while :; do sleep 1; done").inImage(h.push(v1.Config{StopSignal: "SIGUSR1"}))
	h.launch(o)
	h.place(o.stopping())
	wantExit(t, h.end(o), cell.Exit_STOPPED, 7)
}

func TestAnImageComesFromAnArchiveUnlessThatLeadsOutside(t *testing.T) {
	h := startedHarbour(t)
	upload := func(layer v1.Layer) *cell.Image {
		saved := registrytest.Saved(registrytest.Image(v1.Config{Cmd: []string{"cat", "/word"}}, registrytest.Busybox(t), layer))
		digest := h.master.AddPackage(borglettest.Archive(t, borglettest.Entry{Name: "app.tar", Contents: string(saved)}))
		return &cell.Image{Archive: &cell.Package{Name: "app.tar", Digest: digest}}
	}
	wantText(t, h.run(h.batch("").inImage(upload(registrytest.Layer(imageFile{Name: "word", Contents: "saved"})))), "saved")

	planted := filepath.Join(t.TempDir(), "planted")
	o := h.batch("").inImage(upload(registrytest.Layer(imageFile{Name: strings.Repeat("../", 20) + planted})))
	h.place(o)
	if wantExit(t, h.end(o), cell.Exit_LAUNCH_FAILED, 126, `the image "app.tar" is unusable: layer 2 of 2`, "it leads outside"); exists(planted) {
		t.Error("the archive has written outside its folder")
	}
}

func TestAStopEndsAPullThatHangs(t *testing.T) {
	h := startedHarbour(t)
	o := h.batch("true").inImage(h.push(v1.Config{}))
	h.registry.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		<-request.Context().Done()
		return true
	})
	h.place(o)
	eventually(t, "it says what it waits for", func() bool { return strings.HasPrefix(h.Latest(o.Id).GetNote(), "pulling the image") })
	h.place(o.stopping())
	wantExit(t, h.end(o), cell.Exit_STOPPED, noCode)
}

func TestAMachineWithoutARuntimeSaysSoAndRefusesContainers(t *testing.T) {
	t.Parallel()
	needRoot(t, "run containers")
	r := newRig(t)
	r.config.Runtime = "/absent/runc"
	wantText(t, r.start().Info().NoRuntime, "it does not have /absent/runc")
	o := r.batch("true").inImage(&cell.Image{Reference: "localhost:1/app"})
	r.place(o)
	wantExit(t, r.end(o), cell.Exit_REFUSED, noCode, "cannot run containers")
}

// BenchmarkStart times a task that does nothing, from its order until it has ended and its log is read. The image's layers are cached.
func BenchmarkStart(b *testing.B) {
	h := newHarbour(b, "runc")
	h.start()
	for name, image := range map[string]*cell.Image{"plain": nil, "container": h.push(v1.Config{})} {
		run := func() {
			o := h.batch("").inImage(image)
			o.spec.Argv = []string{"true"}
			h.run(o.prod())
			h.confirm(o)
		}
		run()
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				run()
			}
		})
	}
}
