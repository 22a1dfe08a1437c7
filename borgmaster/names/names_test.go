package names

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/dnsserver"
	"borgcell/cell/dnsserver/dnstest"
	"borgcell/state"
)

// bed is a view to which tests publish records as they please.
type bed struct {
	view     *state.View
	index    *Index
	sequence uint64
}

func newBed(hosts ...string) *bed {
	b := &bed{view: state.NewView(state.New(), &api.Position{})}
	b.index = NewIndex(b.view)
	b.publish(&state.Record{Kind: &state.Record_Owner{Owner: &state.Owner{Name: "ann"}}})
	for i, host := range hosts {
		b.setMachine(i, host, false)
	}
	return b
}

func (b *bed) publish(records ...*state.Record) {
	b.sequence++
	b.view.Publish(&state.Changes{Records: records}, &api.Position{Sequence: b.sequence})
}

func (b *bed) setMachine(number int, host string, unreachable bool) {
	machine := &cell.Machine{Name: fmt.Sprint("m", number), Address: net.JoinHostPort(host, "7710"), Unreachable: unreachable, Info: &cell.MachineInfo{}}
	b.publish(&state.Record{Kind: &state.Record_Machine{Machine: machine}})
}

func jobRecords(id uint64, name string, kind cell.JobSpec_Kind, ports ...string) (version, job *state.Record) {
	spec := (&cell.JobSpec{Kind: kind, Name: name, Shell: "true", Replicas: new(uint32(5000))}).WithDefaults("ann")
	for _, port := range ports {
		spec.Ports = append(spec.Ports, &cell.Port{Name: port})
	}
	return &state.Record{Kind: &state.Record_Version{Version: &cell.Version{JobId: id, Number: 1, Spec: spec}}},
		&state.Record{Kind: &state.Record_Job{Job: &cell.Job{Id: id, Name: spec.JobName(), Version: 1, Replicas: 5000}}}
}

func (b *bed) addJob(id uint64, name string, kind cell.JobSpec_Kind, ports ...string) {
	b.publish(jobRecords(id, name, kind, ports...))
}

func running(job uint64, index uint32, machine int, ports ...uint32) *cell.Placement {
	return &cell.Placement{
		Id: job<<16 + uint64(index), JobId: job, Version: 1, Index: index, Machine: fmt.Sprint("m", machine), Ports: ports,
		Progress: &cell.Progress{Phase: cell.Progress_RUNNING},
	}
}

func (b *bed) put(p *cell.Placement, deleted bool) {
	b.publish(&state.Record{Kind: &state.Record_Placement{Placement: p}, Deleted: deleted})
}

// serve returns the address of a name server for the bed. Of host names, it knows only dual.test.
func (b *bed) serve(t *testing.T) string {
	t.Helper()
	zone := NewZone("local", func() (*Index, bool) { return b.index, false }, func(_ context.Context, _, host string) ([]netip.Addr, error) {
		if host != "dual.test" {
			return nil, errors.New("no such host")
		}
		return []netip.Addr{netip.MustParseAddr("::ffff:192.0.2.9"), netip.MustParseAddr("2001:db8::9")}, nil
	})
	return dnstest.Serve(t, zone.Answer)
}

// describe writes a reply on one line, with its records sorted.
func describe(reply *dns.Msg) string {
	words := []string{dns.RcodeToString[reply.Rcode]}
	for _, section := range [][]dns.RR{reply.Answer, reply.Extra} {
		var records []string
		for _, record := range section {
			records = append(records, strings.TrimPrefix(record.String(), record.Header().String()))
		}
		slices.Sort(records)
		words = append(words, records...)
	}
	if len(reply.Ns) == 1 && reply.Ns[0].(*dns.SOA).Minttl == ttl {
		words = append(words, "SOA")
	}
	return strings.Join(words, " ")
}

func TestAnswers(t *testing.T) {
	b := newBed("192.0.2.1", "192.0.2.2", "2001:db8::3", "dual.test", "unknown.test")
	b.addJob(1, "web", cell.JobSpec_SERVICE, "http", "admin")
	b.addJob(2, "gang", cell.JobSpec_BATCH)
	b.addJob(3, "idle", cell.JobSpec_SERVICE, "http")
	b.addJob(4, "room", cell.JobSpec_ALLOC_SET)
	unready, stopping, lost, starting := running(1, 4, 3, 1, 2), running(1, 5, 3, 1, 2), running(1, 6, 3, 1, 2), running(1, 7, 3, 1, 2)
	unready.Progress.Unready, stopping.StopReason, lost.Lost, starting.Progress = true, "scaled down", true, nil
	for _, p := range []*cell.Placement{
		running(1, 0, 0, 80, 90), running(1, 1, 0, 81, 91), running(1, 2, 1, 82, 92), running(1, 3, 2, 83, 93), unready, stopping, lost, starting,
		running(2, 0, 3), running(2, 1, 4), running(4, 0, 0),
	} {
		b.put(p, false)
	}
	server := b.serve(t)
	for question, want := range map[string]string{
		"A web.ann.local.borg.":                 "NOERROR 192.0.2.1 192.0.2.2",
		"A WEB.Ann.Local.BORG.":                 "NOERROR 192.0.2.1 192.0.2.2",
		"AAAA web.ann.local.borg.":              "NOERROR 2001:db8::3",
		"A 2.web.ann.local.borg.":               "NOERROR 192.0.2.2",
		"ANY 0.gang.ann.local.borg.":            "NOERROR 192.0.2.9 2001:db8::9",
		"A gang.ann.local.borg.":                "NOERROR 192.0.2.9",
		"SRV 1.web.ann.local.borg.":             "NOERROR 1 1 81 1.web.ann.local.borg. 192.0.2.1",
		"SRV _admin._tcp.3.web.ann.local.borg.": "NOERROR 1 1 93 3.web.ann.local.borg. 2001:db8::3",
		"SRV _http._tcp.web.ann.local.borg.": "NOERROR 1 1 80 0.web.ann.local.borg. 1 1 81 1.web.ann.local.borg. 1 1 82 2.web.ann.local.borg. " +
			"1 1 83 3.web.ann.local.borg. 192.0.2.1 192.0.2.1 192.0.2.2 2001:db8::3",

		"AAAA 0.web.ann.local.borg.":       "NOERROR SOA",
		"TXT web.ann.local.borg.":          "NOERROR SOA",
		"SRV 0.gang.ann.local.borg.":       "NOERROR SOA",
		"A _http._tcp.web.ann.local.borg.": "NOERROR SOA",
		"SRV _tcp.web.ann.local.borg.":     "NOERROR SOA",
		"A ann.local.borg.":                "NOERROR SOA",
		"A local.borg.":                    "NOERROR SOA",
		"SOA local.borg.":                  "NOERROR local.borg. hostmaster.local.borg. 1 3600 600 86400 1",

		"A 4.web.ann.local.borg.":              "NXDOMAIN SOA",
		"A 5.web.ann.local.borg.":              "NXDOMAIN SOA",
		"A 6.web.ann.local.borg.":              "NXDOMAIN SOA",
		"A 7.web.ann.local.borg.":              "NXDOMAIN SOA",
		"A 00.web.ann.local.borg.":             "NXDOMAIN SOA",
		"A 4294967296.web.ann.local.borg.":     "NXDOMAIN SOA",
		"A x.0.web.ann.local.borg.":            "NXDOMAIN SOA",
		"A idle.ann.local.borg.":               "NXDOMAIN SOA",
		"A room.ann.local.borg.":               "NXDOMAIN SOA",
		"A none.ann.local.borg.":               "NXDOMAIN SOA",
		"A bob.local.borg.":                    "NXDOMAIN SOA",
		`A web.ann\.x.local.borg.`:             "NXDOMAIN SOA",
		"SRV _ssh._tcp.web.ann.local.borg.":    "NXDOMAIN SOA",
		"SRV _http._udp.web.ann.local.borg.":   "NXDOMAIN SOA",
		"SRV x._http._tcp.web.ann.local.borg.": "NXDOMAIN SOA",
		"SRV _tcp.gang.ann.local.borg.":        "NXDOMAIN SOA",

		"A 1.gang.ann.local.borg.": "SERVFAIL",
		"A web.ann.notlocal.borg.": "REFUSED",
		"A example.test.":          "REFUSED",
		"AXFR local.borg.":         "REFUSED",
	} {
		kind, name, _ := strings.Cut(question, " ")
		for _, network := range []string{"udp", "tcp"} {
			reply := dnstest.Ask(t, network, server, new(dns.Msg).SetQuestion(name, dns.StringToType[kind]))
			if got := describe(reply); got != want || reply.Authoritative != (want != "REFUSED") {
				t.Errorf("%s over %s: got %q, authoritative %t; want %q", question, network, got, reply.Authoritative, want)
			}
		}
	}
	if kept := len(b.index.byName); kept != 4 {
		t.Errorf("the index keeps %d names, and there are 4 jobs", kept)
	}
}

func TestAReplyIsTruncatedOnlyIfItLosesAnswersThatTCPWouldBring(t *testing.T) {
	b := newBed()
	b.addJob(1, "large", cell.JobSpec_SERVICE, "http")
	b.addJob(2, "fair", cell.JobSpec_SERVICE, "http")
	for i := range 1500 {
		b.setMachine(i, fmt.Sprintf("10.0.%d.%d", i/256, i%256), false)
		if b.put(running(1, uint32(i), i, 80), false); i < 10 {
			b.put(running(2, uint32(i), i, 80), false)
		}
	}
	server := b.serve(t)
	for _, c := range []struct {
		network, job string
		kind, size   uint16
		least        int
		truncated    bool
	}{
		{"udp", "large", dns.TypeA, 0, 25, true},
		{"udp", "large", dns.TypeA, 4096, 70, true},
		{"udp", "large", dns.TypeSRV, 4096, 20, true},
		{"tcp", "large", dns.TypeA, 0, mostAnswers, false},
		{"tcp", "large", dns.TypeSRV, 0, mostAnswers, false},
		{"udp", "fair", dns.TypeSRV, 0, 10, false}, // Only some of the additional records fit.
	} {
		query, room := new(dns.Msg).SetQuestion(c.job+".ann.local.borg.", c.kind), dns.MinMsgSize
		if c.size != 0 {
			query, room = query.SetEdns0(c.size, false), dnsserver.MaxDatagram
		}
		reply := dnstest.Ask(t, c.network, server, query)
		if reply.Compress = true; len(reply.Answer) < c.least || reply.Truncated != c.truncated || c.network == "udp" && reply.Len() > room {
			t.Errorf("%+v: %d answers in %d bytes, truncated %t", c, len(reply.Answer), reply.Len(), reply.Truncated)
		}
		if (reply.IsEdns0() != nil) != (c.size != 0) {
			t.Errorf("%+v: the reply's options are %v", c, reply.IsEdns0())
		}
	}
}

func TestTasksOnSilentMachinesAreLeftOutUnlessThatLeavesNone(t *testing.T) {
	b := newBed("192.0.2.1", "192.0.2.2")
	b.addJob(1, "web", cell.JobSpec_SERVICE)
	b.put(running(1, 0, 0), false)
	b.put(running(1, 1, 1), false)
	server := b.serve(t)
	for _, step := range []struct {
		machine int
		host    string
		silent  bool
		want    string
	}{
		{0, "192.0.2.1", false, "NOERROR 192.0.2.1 192.0.2.2"},
		{0, "192.0.2.1", true, "NOERROR 192.0.2.2"},
		{1, "192.0.2.2", true, "NOERROR 192.0.2.1 192.0.2.2"},
		{0, "192.0.2.3", false, "NOERROR 192.0.2.3"},
	} {
		b.setMachine(step.machine, step.host, step.silent)
		if got := describe(dnstest.Ask(t, "udp", server, new(dns.Msg).SetQuestion("web.ann.local.borg.", dns.TypeA))); got != step.want {
			t.Errorf("after %+v: %s", step, got)
		}
	}
}

// Whenever a follower began and however seldom it looks, its changes add up to what a new index finds.
func TestFollowersAgreeWithTheCell(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type listener struct {
			*Follower
			list  cell.Endpoints
			woken bool
		}
		b, placed := newBed("192.0.2.1", "192.0.2.2"), map[uint32]*cell.Placement{}
		var listeners []*listener
		var id uint64
		exists := false
		t.Repeat(map[string]func(*rapid.T){
			"add or remove the job": func(*rapid.T) {
				if exists = !exists; exists {
					id++
					b.addJob(id, "web", cell.JobSpec_SERVICE, "http")
					return
				}
				for _, p := range placed {
					b.put(p, true)
				}
				clear(placed)
				version, job := jobRecords(id, "web", cell.JobSpec_SERVICE, "http")
				version.Deleted, job.Deleted = true, true
				b.publish(job, version)
			},
			"change a task": func(t *rapid.T) {
				index := rapid.Uint32Range(0, 4).Draw(t, "index")
				switch p := proto.CloneOf(placed[index]); {
				case !exists:
				case p == nil:
					placed[index] = running(id, index, rapid.IntRange(0, 1).Draw(t, "machine"), uint32(b.sequence))
					b.put(placed[index], false)
				case rapid.Bool().Draw(t, "ends"):
					b.put(placed[index], true)
					delete(placed, index)
				default:
					p.Progress.Unready, placed[index] = !p.Progress.Unready, p
					b.put(p, false)
				}
			},
			"change a machine": func(t *rapid.T) {
				b.setMachine(rapid.IntRange(0, 1).Draw(t, "machine"), rapid.SampledFrom([]string{"a.test", "b.test"}).Draw(t, "host"), rapid.Bool().Draw(t, "silent"))
			},
			"follow": func(*rapid.T) {
				l := &listener{woken: true}
				l.Follower = b.index.Follow("ann/web", cell.MaxListed, func() { l.woken = true })
				listeners = append(listeners, l)
			},
			"leave": func(*rapid.T) {
				if len(listeners) > 0 {
					listeners[0].Close()
					listeners = listeners[1:]
				}
			},
			"look": func(t *rapid.T) {
				want := NewIndex(b.view).Follow("ann/web", cell.MaxListed, func() {}).Change().Healthy
				for _, l := range listeners {
					if change := l.Change(); change != nil && !l.woken {
						t.Fatalf("a follower was not woken for %v", change)
					} else if change != nil {
						l.list = l.list.After(change)
					}
					if l.woken = false; !slices.EqualFunc(l.list, want, func(a, b *cell.Endpoint) bool { return proto.Equal(a, b) }) {
						t.Fatalf("a follower has %v, want %v", l.list, want)
					}
				}
			},
		})
	})
}

func TestATaskOfAVersionThatRanNothingWhenItsJobWasFirstAskedAboutHasItsPorts(t *testing.T) {
	b := newBed("192.0.2.1")
	b.addJob(1, "web", cell.JobSpec_SERVICE, "http")
	version, _ := jobRecords(1, "web", cell.JobSpec_SERVICE, "admin")
	version.GetVersion().Number = 2
	b.publish(version)
	follower := b.index.Follow("ann/web", cell.MaxListed, func() {})
	p := running(1, 0, 0, 90)
	p.Version = 2
	b.put(p, false)
	if healthy := follower.Change().Healthy; len(healthy) != 1 || len(healthy[0].Ports) != 1 || healthy[0].Ports[0].Name != "admin" {
		t.Errorf("the healthy tasks are %v", healthy)
	}
}
