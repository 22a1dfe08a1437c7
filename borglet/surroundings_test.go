//go:build linux

package borglet

import (
	"archive/tar"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"borgcell/borglet/borglettest"
	"borgcell/borglet/packages"
	"borgcell/cell"
)

func TestATaskGetsItsFactsAndNothingOfTheDaemons(t *testing.T) {
	t.Parallel()
	r := newRig(t).startProcess(`trap '' HUP INT QUIT PIPE TSTP TTOU USR1; umask 077; exec "$0" 7</dev/null`)

	o := r.batch("").withPort(19998)
	o.Index, o.launch.Replicas = 2, 5
	o.spec.Env = map[string]string{"URL": "http://x:" + cell.Placeholder(cell.PortVariable("web-ui")), "LANG": "C"}
	o.spec.Argv = []string{"env", "SHARD=" + cell.Placeholder(cell.IndexVariable)}
	env := slices.DeleteFunc(strings.Split(strings.TrimSpace(r.run(o)), "\n"), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"PATH", "USER", "BORG_GPUS", "CUDA_VISIBLE_DEVICES"}, name) // These depend on the host.
	})
	home := r.workFile(o, "")
	wantText(t, strings.Join(env, " "), "BORG_ATTEMPT=1 BORG_JOB=ada/job BORG_MACHINE=m BORG_PORT_WEB_UI=19998 BORG_REPLICAS=5 BORG_TASK_INDEX=2 "+
		fmt.Sprintf("HOME=%s LANG=C PWD=%[1]s TMPDIR=%[1]s/.tmp URL=http://x:19998 SHARD=2", home))

	signals := r.batch("")
	signals.spec.Argv = []string{"grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"}
	wantText(t, r.run(signals), "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n")
	wantText(t, r.run(r.batch("ls /proc/$$/fd; umask; cat")), "0\n1\n2\n0077\n")
}

func TestAProgramIsLookedUpInTheTasksOwnPath(t *testing.T) {
	r := started(t)
	o := r.batch("")
	o.spec.Argv, o.spec.Env = []string{"ls", "${HOME} %s"}, map[string]string{"PATH": "data:tools:/bin"}
	o.spec.Files = map[string]string{"data/ls": "not a program", "tools/ls": "#!/bin/sh\necho mine \"$1\""}
	wantText(t, r.run(o), "mine ${HOME} %s\n")
}

func TestPathLeavesOutWhatAnotherUserCannotEnter(t *testing.T) {
	private := t.TempDir()
	check(t, os.Chmod(private, 0o700))
	own := private + ":relative:/no/such/folder:/bin"
	if path := taskPath(own, true); !strings.HasPrefix(path, "/bin:") || strings.Count(":"+path+":", ":/bin:") != 1 {
		t.Errorf("another user gets %s", path)
	}
	if path := taskPath(own, false); !strings.HasPrefix(path, private+":/bin:") {
		t.Errorf("the same user gets %s", path)
	}
}

const usesAbsolutePaths = `cd "$HOME" && echo hello >"$PWD/a" && cp "$(realpath a)" "$(mktemp)" && cat "$TMPDIR"/*`

func TestAbsolutePathsWorkInsideAPrivateFolder(t *testing.T) {
	r := started(t)
	wantText(t, r.run(r.batch(usesAbsolutePaths)), "hello\n")
	if info, err := os.Stat(filepath.Dir(r.config.Dir)); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the private folder is now %v, %v", info.Mode(), err)
	}
}

func TestAbsolutePathsWorkWhereRootMayNotMount(t *testing.T) {
	needRoot(t, "run tasks as other users")
	t.Parallel()
	r := newRig(t).startProcess(`exec setpriv --bounding-set -sys_admin "$0"`)
	wantText(t, r.run(r.batch(usesAbsolutePaths)), "hello\n")
	spare, err := os.Readlink(filepath.Join(r.config.Dir, workDir))
	check(t, err)
	r.tearDown()
	if r.borglet = nil; exists(spare) {
		t.Errorf("%s is left after a shutdown", spare)
	}
}

func TestOwnersAreKeptApart(t *testing.T) {
	needRoot(t, "run tasks as other users")
	for name, mode := range map[string]os.FileMode{"in a private folder": 0o700, "in a public folder": 0o755} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			public := filepath.Dir(filepath.Dir(r.config.Dir))
			for _, dir := range []string{filepath.Dir(public), public, filepath.Dir(r.config.Dir)} {
				check(t, os.Chmod(dir, mode))
			}
			r.start()
			ada := r.service("echo secret >file; " + idle)
			ada.spec.Packages = r.upload("tool", borglettest.Entry{Name: "tool", Contents: "secret"})
			pid := r.launch(ada)

			bob := r.batch(fmt.Sprintf(`id -u; id -G; grep NoNewPrivs /proc/self/status
				for f in "$@"; do ls "$f/" || cat "$f"; done 2>/dev/null; kill -0 %d 2>/dev/null && echo signalled; true`, pid))
			bob.spec.Argv, bob.spec.Shell = []string{"sh", "-c", bob.spec.Shell, "sh", fmt.Sprintf("/proc/%d/cwd", pid)}, ""
			bob.spec.Owner, bob.launch.Uid = "bob", bobUID
			check(t, filepath.WalkDir(r.config.Dir, func(path string, _ os.DirEntry, err error) error {
				bob.spec.Argv = append(bob.spec.Argv, path)
				return err
			}))
			wantText(t, r.run(bob), fmt.Sprintf("%d\n%[1]d\nNoNewPrivs:\t1\n", bobUID))
		})
	}
}

func TestABorgletServesOnlyWhomItCanKeepApart(t *testing.T) {
	r := started(t)
	o := r.batch("true")
	o.spec.Owner, o.launch.Uid = "bob", 0
	r.place(o)
	if os.Geteuid() == 0 {
		wantText(t, r.Info().SoleOwner, "")
		wantExit(t, r.end(o), cell.Exit_REFUSED, noCode, "never run as root")
	} else {
		wantText(t, r.Info().SoleOwner, borglettest.TokenCreator)
		wantExit(t, r.end(o), cell.Exit_REFUSED, noCode, "serves only ada")
	}
}

func (r *rig) upload(name string, entries ...borglettest.Entry) []*cell.Package {
	return []*cell.Package{{Name: name, Digest: r.master.AddPackage(borglettest.Archive(r.t, entries...))}}
}

func TestAPackageIsFetchedOnceAndNoTaskCanSpoilIt(t *testing.T) {
	r := started(t)
	app := r.upload("app",
		borglettest.Entry{Name: "app/bin/run", Mode: 0o755, Contents: "#!/bin/sh\ncat app/small; wc -c <app/large"},
		borglettest.Entry{Name: "app/small", Contents: "small "},
		borglettest.Entry{Name: "app/large", Contents: strings.Repeat("x", int(packages.ShareAbove)+1)},
		borglettest.Entry{Name: "app/run", Type: tar.TypeSymlink, Link: "bin/run"})
	var vandals []order
	for range 5 {
		vandal := r.batch("echo more >>app/small && { chmod 666 app/large; echo more >>app/large; rm -r app; }")
		vandal.spec.Packages = app
		vandals = append(vandals, vandal)
	}
	vandals[0].spec.Files = map[string]string{"app/large": "replaced"}
	r.place(vandals...)
	for _, vandal := range vandals {
		wantExit(t, r.end(vandal), cell.Exit_EXITED, 0)
	}
	r.restart()
	user := r.batch("app/run")
	user.spec.Packages = app
	wantText(t, r.run(user), fmt.Sprintln("small", packages.ShareAbove+1))
	if fetches := r.master.Fetches.Load(); fetches != 1 {
		t.Errorf("it was fetched %d times", fetches)
	}
}

func TestAnUnreachableMasterIsWaitedFor(t *testing.T) {
	r := started(t)
	r.master.Down.Store(true)
	patient, stopped := r.batch("cat data"), r.batch("cat data")
	patient.spec.Packages = r.upload("data", borglettest.Entry{Name: "data", Contents: "here"})
	stopped.spec.Packages = patient.spec.Packages
	r.place(stopped, patient)
	r.Await(patient.Id, func(p *cell.Progress) bool { return strings.Contains(p.Note, "waiting for a master") })
	r.place(stopped.stopping())
	wantExit(t, r.end(stopped), cell.Exit_STOPPED, noCode)
	r.master.Down.Store(false)
	wantText(t, r.run(patient), "here")
}

func TestBadPackagesAndFilesAreTheTasksOwnFailure(t *testing.T) {
	r := started(t)
	outside := t.TempDir()
	hostile, missing, throughLink := r.batch("true"), r.batch("true"), r.batch("true")
	hostile.spec.Packages = r.upload("a", borglettest.Entry{Name: "../\xff"})
	missing.spec.Packages = []*cell.Package{{Name: "b", Digest: "00"}}
	throughLink.spec.Packages = r.upload("link", borglettest.Entry{Name: "link", Type: tar.TypeSymlink, Link: outside})
	throughLink.spec.Files = map[string]string{"link/planted": ""}
	r.place(hostile, missing, throughLink)
	wantExit(t, r.end(hostile), cell.Exit_LAUNCH_FAILED, 126, `package "a"`, "outside")
	wantExit(t, r.end(missing), cell.Exit_LAUNCH_FAILED, 126, `package "b"`, "no such package")
	wantExit(t, r.end(throughLink), cell.Exit_LAUNCH_FAILED, 126, `file "link/planted"`)
	if exists(filepath.Join(outside, "planted")) {
		t.Error("a file was written outside the task's folder")
	}
}
