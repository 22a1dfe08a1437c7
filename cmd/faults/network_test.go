//go:build linux

package faults_test

import (
	"fmt"
	"os/exec"
	"strings"

	"golang.org/x/sync/errgroup"
)

// The sandbox's own namespace has the bridge and the clients. Each daemon has a namespace that is plugged into it.
const (
	subnet        = "10.77.0."
	clientAddress = subnet + "1"
)

func feed(input string, command ...string) error {
	tool := exec.Command(command[0], command[1:]...)
	tool.Stdin = strings.NewReader(input)
	if output, err := tool.CombinedOutput(); err != nil {
		return fmt.Errorf("%s failed (%w) on:\n%s\n%s", command, err, input, output)
	}
	return nil
}

func makeBridge() error {
	return feed("link set lo up\nlink add name hub type bridge\naddress add "+clientAddress+"/24 dev hub\n"+
		"link set hub address 02:00:00:00:00:01 up\n", "ip", "-batch", "-")
}

func plugIn(name, ip string) error {
	err := feed(fmt.Sprintf("netns add %[1]s\nlink add name to-%[1]s type veth peer name eth0 netns %[1]s\nlink set to-%[1]s master hub up\n", name), "ip", "-batch", "-")
	if err != nil {
		return err
	}
	return feed("link set lo up\naddress add "+ip+"/24 dev eth0\nlink set eth0 up\n", "ip", "-netns", name, "-batch", "-")
}

// What becomes of a packet.
const (
	dropped = "drop"
	// A reset is noticed at once, where silence takes timeouts.
	refused = "tcp flags & rst == 0 reject with tcp reset"
)

func sometimesDropped(percent int) string {
	return fmt.Sprintf("numgen random mod 100 < %d drop", percent)
}

// filter treats the packets that some daemons send to others. Clients reach every daemon throughout, so one that is cut off can mislead them.
type filter struct {
	from, to []*daemon
	fate     string
}

func bothWays(these, those []*daemon, fate string) []filter {
	return []filter{{these, those, fate}, {those, these, fate}}
}

// applyFilters works at the receivers, so that senders see no error. Each fault has tables of its own, so faults overlap freely.
func applyFilters(fault int, filters []filter) (remove func() error, err error) {
	rules := map[*daemon]string{}
	for _, f := range filters {
		for _, receiver := range f.to {
			rules[receiver] += fmt.Sprintf("ip saddr { %s } iifname eth0 %s\n", addressesOf(f.from), f.fate)
		}
	}
	table := fmt.Sprint("table inet fault", fault)
	atEach := func(script func(rules string) string) error {
		var tools errgroup.Group
		for receiver, rules := range rules {
			tools.Go(func() error { return feed(script(rules), receiver.onHost("nft", "-f", "-")...) })
		}
		return tools.Wait()
	}
	remove = func() error { return atEach(func(string) string { return "delete " + table }) }
	return remove, atEach(func(rules string) string {
		return fmt.Sprintf("%s {\nchain arrivals {\ntype filter hook input priority 0\n%s}\n}\n", table, rules)
	})
}

// onHost returns a command line that runs in the daemon's namespace.
func (d *daemon) onHost(command ...string) []string {
	return append([]string{"nsenter", "--net=/run/netns/" + d.name}, command...)
}

func addressesOf(daemons []*daemon) string {
	var ips []string
	for _, d := range daemons {
		ips = append(ips, d.ip)
	}
	return strings.Join(ips, ", ")
}
