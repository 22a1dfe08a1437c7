//go:build linux

package e2e_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"borgcell/cell/api"
	"borgcell/cell/dnsserver"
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
	listen := r.address(1)
	sockets, err := dnsserver.Listen(listen)
	r.check(err)
	ctx, stop := context.WithCancel(r.ctx)
	stopped := make(chan error)
	go func() {
		stopped <- sockets.Serve(ctx, func(query dnsserver.Query) *dns.Msg {
			reply, question := new(dns.Msg).SetReply(query.Msg), query.Question[0]
			if reply.RecursionAvailable = true; question.Name != name {
				reply.Rcode = dns.RcodeNameError
			} else if question.Qtype == dns.TypeA {
				reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(address)}}
			}
			return reply
		})
	}()
	r.t.Cleanup(func() {
		stop()
		r.check(<-stopped)
	})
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
