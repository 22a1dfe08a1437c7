package resolver

import (
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"borgcell/cell/dnsserver"
	"borgcell/cell/dnsserver/dnstest"
)

const web = "web.ann.local.borg."

// start returns the address of a resolver whose masters and host's name servers answer so.
func start(t *testing.T, masters, host []dnsserver.Answerer) (*Resolver, string) {
	t.Helper()
	t.Parallel()
	var addresses [2][]string
	for kind, answerers := range [][]dnsserver.Answerer{masters, host} {
		for _, answer := range answerers {
			addresses[kind] = append(addresses[kind], dnstest.Serve(t, answer))
		}
	}
	r := New()
	r.masters.preferred.Store(0)
	r.SetServers(addresses[0], addresses[1])
	return r, dnstest.Serve(t, r.Answer)
}

func one(answer dnsserver.Answerer) []dnsserver.Answerer { return []dnsserver.Answerer{answer} }

func failing(rcode int) dnsserver.Answerer {
	return func(query dnsserver.Query) *dns.Msg { return new(dns.Msg).SetRcode(query.Msg, rcode) }
}

func stale(answer dnsserver.Answerer) dnsserver.Answerer {
	return func(query dnsserver.Query) *dns.Msg {
		reply := answer(query)
		dnsserver.MarkStale(reply)
		return reply
	}
}

func silent(dnsserver.Query) *dns.Msg { return nil }

// resolve returns the first address, or the reply's code.
func resolve(t *testing.T, server, name string) string {
	t.Helper()
	reply := dnstest.Ask(t, "udp", server, new(dns.Msg).SetQuestion(name, dns.TypeA))
	if reply.Question[0].Name != name || reply.IsEdns0() != nil {
		t.Errorf("that is not a reply to the query:\n%v", reply)
	}
	if len(reply.Answer) == 0 {
		return dns.RcodeToString[reply.Rcode]
	}
	return reply.Answer[0].(*dns.A).A.String()
}

func want(t *testing.T, server, name, want string) {
	t.Helper()
	if got := resolve(t, server, name); got != want {
		t.Errorf("%s is %s, want %s", name, got, want)
	}
}

func TestTheCellsNamesGoToMastersAndAllOthersToTheHost(t *testing.T) {
	master := func(query dnsserver.Query) *dns.Msg {
		if name := query.Question[0].Name; !dns.IsSubDomain("borg.", name) {
			t.Errorf("a master was asked for %s", name)
		} else if !dns.IsSubDomain("local.borg.", name) {
			return failing(dns.RcodeRefused)(query)
		}
		return dnstest.Knowing(web, "192.0.2.1")(query)
	}
	host := func(query dnsserver.Query) *dns.Msg {
		return dnstest.Knowing(query.Question[0].Name, "192.0.2.2")(query)
	}
	_, server := start(t, one(master), []dnsserver.Answerer{failing(dns.RcodeServerFailure), host})
	want(t, server, "WEB.ann.local.BORG.", "192.0.2.1")
	want(t, server, "none.ann.local.borg.", "NXDOMAIN")
	want(t, server, "wiki.test.", "192.0.2.2")
	want(t, server, "cyborg.", "192.0.2.2")
	want(t, server, "web.ann.other.borg.", "192.0.2.2")
}

func TestAMasterWithALeaderIsPreferredToASilentOrStaleOne(t *testing.T) {
	_, server := start(t, []dnsserver.Answerer{silent, stale(dnstest.Knowing(web, "192.0.2.1")), dnstest.Knowing(web, "192.0.2.2")}, nil)
	want(t, server, web, "192.0.2.2")
}

func TestAStaleMasterIsBetterThanNone(t *testing.T) {
	_, server := start(t, []dnsserver.Answerer{stale(dnstest.Knowing(web, "192.0.2.1")), failing(dns.RcodeServerFailure)}, nil)
	want(t, server, web, "192.0.2.1")
}

func TestTheLastAnswerStandsOnlyWhileNoMasterAnswers(t *testing.T) {
	var master atomic.Pointer[dnsserver.Answerer]
	master.Store(new(dnstest.Knowing(web, "192.0.2.1")))
	r, server := start(t, one(func(query dnsserver.Query) *dns.Msg { return (*master.Load())(query) }), nil)
	want(t, server, web, "192.0.2.1")
	age := func() {
		for _, question := range r.known.Keys() {
			last, _ := r.known.Get(question)
			r.known.Add(question, known{Msg: last.Msg})
		}
	}

	masters := *r.masters.addresses.Load()
	r.SetServers(nil, nil)
	age()
	want(t, server, web, "192.0.2.1")
	want(t, server, "other.ann.local.borg.", "SERVFAIL")

	master.Store(new(failing(dns.RcodeNameError)))
	r.SetServers(masters, nil)
	for resolve(t, server, web) != "NXDOMAIN" { // The first query after an outage does not wait for the masters.
	}
	r.SetServers(nil, nil)
	want(t, server, web, "SERVFAIL")
}

func TestALargeAnswerIsWholeOverTCP(t *testing.T) {
	var addresses []string
	for i := range 200 {
		addresses = append(addresses, fmt.Sprint("192.0.2.", i))
	}
	_, server := start(t, one(dnstest.Knowing(web, addresses...)), one(dnstest.Knowing("wiki.test.", addresses...)))
	for _, name := range []string{web, "wiki.test."} {
		query := new(dns.Msg).SetQuestion(name, dns.TypeA)
		if reply := dnstest.Ask(t, "udp", server, query); !reply.Truncated {
			t.Errorf("%d answers for %s are not marked as truncated", len(reply.Answer), name)
		}
		if reply := dnstest.Ask(t, "tcp", server, query); len(reply.Answer) != len(addresses) {
			t.Errorf("%s has %d answers over TCP", name, len(reply.Answer))
		}
	}
}

func TestTasksFilesAreTheHostsButForWhomTheyAsk(t *testing.T) {
	const conf = "# by hand\nnameserver 192.0.2.53\n nameserver fe80::1%eth0\nnameserver 192.0.2.54:5353 # odd\nnameserver what\nsearch a.test b.test\noptions ndots:2"
	if got := NameServers(conf); !slices.Equal(got, []string{"192.0.2.53:53", "[fe80::1%eth0]:53", "192.0.2.54:5353"}) {
		t.Errorf("the name servers are %q", got)
	}
	if got := TasksConf(conf, netip.MustParseAddr("127.153.0.1")); got != "nameserver 127.153.0.1\nsearch a.test b.test\noptions ndots:2\n" {
		t.Errorf("resolv.conf is %q", got)
	}
	for host, want := range map[string]string{
		"passwd: files\nhosts: files dns\n":                                "passwd: files\nhosts: files dns\n",
		"# resolve\nhosts: files resolve [!UNAVAIL=return] myhostname dns": "# resolve\nhosts: files dns [!UNAVAIL=return] myhostname dns",
	} {
		if got := TasksSwitch(host); got != want {
			t.Errorf("nsswitch.conf is %q, want %q", got, want)
		}
	}
}
