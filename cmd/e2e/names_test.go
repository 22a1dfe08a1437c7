//go:build linux

package e2e_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"borgcell/cell/api"
	"borgcell/cell/dnsserver/dnstest"
)

// needs returns the path of a program that .ci/run installs.
func needs(t *testing.T, program string) string {
	t.Helper()
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Skipf("%s is not installed", program)
	return ""
}

// dig returns what that program prints for a query to a master.
func (r *rig) dig(master string, args ...string) string {
	r.t.Helper()
	host, port, err := net.SplitHostPort(api.ShiftPort(master, api.DNSPortOffset))
	r.check(err)
	return r.expect(0, exec.Command("dig", append([]string{"-r", "@" + host, "-p", port}, args...)...))
}

// hostResolver stands in for the host's name server. It knows one name, and the flags have a borglet use it.
func (r *rig) hostResolver(name, address string) (flags []string) {
	r.t.Helper()
	listen := dnstest.Serve(r.t, dnstest.Knowing(name, address))
	r.check(os.WriteFile(r.path("resolv.conf"), fmt.Appendf(nil, "search corp.test\nnameserver %s\n", listen), 0o644))
	return []string{"--resolv-conf", r.path("resolv.conf")}
}

func TestDigFindsOnlyHealthyTasksOnEveryMasterWithALeaderOrWithout(t *testing.T) {
	t.Parallel()
	needs(t, "dig")
	r, masters := newReplicatedCell(t)
	r.startBorglet("m1")
	r.borgcfg("up", r.jobFile(`
service(name = "web", replicas = 2, command = ["./webserver"], packages = [%q], ports = ["admin", "http"],
	health = tcp_check(port = "http"))
service(name = "sick", command = "gate never", ports = ["http"], health = tcp_check(port = "http"), replicas = 0)`, r.Bin+"/webserver"))
	r.borgcfg("scale", "sick", "1")
	watch := r.spawn(r.Command("borgcfg", "get", "addresses", "web", "--watch", "-o", "json"))
	tasks := r.tasks("web")
	r.awaitOutput(watch, fmt.Sprintf(`{"index":1,"host":"127.0.0.1","ports":{"admin":%d,"http":%d}}]`, tasks[1].Ports["admin"], tasks[1].Ports["http"]))
	r.await("sick runs", func() bool { return r.tasks("sick")[0].Pid != 0 })
	for _, m := range masters {
		r.through(m) // It has now caught up.
		wantText(t, r.dig(m.address, "+short", "1.web.admin.local.borg"), "127.0.0.1\n")
		wantText(t, r.dig(m.address, "+short", "+tcp", "SRV", "_http._tcp.web.admin.local.borg"),
			fmt.Sprintf(" %d 0.web.admin.local.borg.\n", tasks[0].Ports["http"]), fmt.Sprintf(" %d 1.web.admin.local.borg.\n", tasks[1].Ports["http"]))
		wantText(t, r.dig(m.address, "sick.admin.local.borg"), "NXDOMAIN")
	}

	r.borgcfg("scale", "web", "1")
	r.awaitOutput(watch, fmt.Sprintf(`"http":%d}}]`, tasks[0].Ports["http"]))
	r.through(masters[2])
	wantText(t, r.dig(masters[2].address, "1.web.admin.local.borg"), "NXDOMAIN")

	masters[0].Kill()
	masters[1].Kill()
	r.await("the last master knows that it is alone", func() bool {
		return strings.Contains(r.dig(masters[2].address, "web.admin.local.borg"), "Stale Answer")
	})
	wantText(t, r.dig(masters[2].address, "+short", "web.admin.local.borg"), "127.0.0.1\n")
}

// resolveLoop records what glibc makes of some names, each time that the test lets it on.
const resolveLoop = `
for round in 1 2 3 4; do
	gate round$round
	for name in db.admin.local.borg wiki none.admin.local.borg; do
		record $round $name $(getent ahostsv4 $name | awk '{print $1; exit}')
	done
	record $round done
done
gate never`

func TestNamesResolveInsideTasksWithNoMasterAndNoBorglet(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can give tasks a resolv.conf")
	}
	r := newCell(t)
	flags := r.hostResolver("wiki.corp.test.", "192.0.2.7")
	r.release("1", "borglet", "borgmaster", "borgcfg")
	r.startBorglet("m1", flags...)
	r.startBorglet("m2", append(flags, "--listen", strings.Replace(r.address(1), "127.0.0.1", "127.0.0.2", 1))...)
	r.borgcfg("up", r.jobFile(`
service(name = "db", command = "gate never", constraints = ['machine.name == "m2"'])
service(name = "client", command = %q, constraints = ['machine.name == "m1"'])`, resolveLoop))
	round := 0
	wantResolved := func(when string) {
		t.Helper()
		round++
		r.openGate(fmt.Sprint("round", round))
		r.await("the task has tried "+when, func() bool { return r.ledger()[fmt.Sprint(round, " done")] == 1 })
		for _, line := range []string{"db.admin.local.borg 127.0.0.2", "wiki 192.0.2.7", "none.admin.local.borg"} {
			if ledger := r.ledger(); ledger[fmt.Sprint(round, " ", line)] != 1 {
				t.Fatalf("%s, %q is missing from %v", when, line, ledger)
			}
		}
	}
	wantResolved("at first")

	r.endDaemon(r.borglets["m1"])
	r.release("2", "borglet")
	r.startBorglet("m1")
	wantResolved("after an upgrade")

	r.check(syscall.Kill(r.keeperOf(r.tasks("client")[0].Pid), syscall.SIGKILL))
	r.awaitOutput(r.borglets["m1"], "the keeper is gone")
	r.borgcfg("up", r.jobFile(`batch(name = "needs-a-keeper", command = "true", constraints = ['machine.name == "m1"'])`))
	wantResolved("with a new keeper")

	r.Master.Kill()
	r.borglets["m1"].Kill()
	wantResolved("with neither master nor borglet")
}

func TestATemplateFollowsItsJobAndMakesUpForABorgletThatWasDown(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	r.startBorglet("m2")
	r.borgcfg("up", r.jobFile(`
service(name = "app", replicas = 2, command = "gate never", ports = ["http"], stop_delay = "0s", constraints = ['machine.name == "m2"'])`))
	r.borgcfg("up", r.jobFile(`
INDEXES = addresses("app", each = "{index}", between = ",", empty = "none")
service(name = "client", constraints = ['machine.name == "m1"'],
	command = "trap 'record signal $(cat conf/a)' USR1; record start $(cat conf/a b); while :; do sleep 0.05; done",
	templates = {
		"conf/a": template(INDEXES, signal = "USR1"),
		"b": template("task " + index() + " " + INDEXES, command = "echo trying; gate -q reload && record command $(cat b)"),
		"fixed": template("never changes", signal = "TERM"),
	})`))
	awaitLine := func(line string) {
		t.Helper()
		r.await("the task records "+line, func() bool { return r.ledger()[line] > 0 })
	}
	awaitLine("start 0,1task 0 0,1")

	r.borgcfg("scale", "app", "1")
	awaitLine("signal 0")
	r.await("the failing command shows", func() bool {
		return strings.Contains(r.borgcfg("get", "tasks", "client"), `after rewriting the template "b"`)
	})
	r.await("its output shows", func() bool { return strings.Contains(r.borgcfg("logs", "client"), "trying") })
	r.openGate("reload")
	awaitLine("command task 0 0")
	r.await("the failure no longer shows", func() bool { return !strings.Contains(r.borgcfg("get", "tasks", "client"), "template") })

	r.borglets["m1"].Kill()
	r.borgcfg("down", "app")
	r.startBorglet("m1")
	awaitLine("signal none")
	awaitLine("command task 0 none")
	if ledger := r.ledger(); len(ledger) != 5 || ledger["signal 0"] != 1 || ledger["start 0,1task 0 0,1"] != 1 {
		t.Errorf("the task was told more than it had to be: %v", ledger)
	}
}
