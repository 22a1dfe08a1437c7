package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"borgcell/borglet/resolver"
	"borgcell/cell/dnsserver"
)

const namingInterval = time.Second

// names runs the tasks' resolver, and keeps the files that lead them to it. Those are mounted
// in the spawning threads' namespaces, which each task's is a copy of, so a start pays nothing.
type names struct {
	mu       sync.Mutex
	resolver *resolver.Resolver
	// sockets is nil while there is no resolver.
	sockets *dnsserver.Sockets
	serving bool
	covers  map[string]*cover
}

// keepNames follows the host's files and the borglet's.
func (k *keeper) keepNames() {
	if len(k.spawner.homes) == 0 {
		return
	}
	var last string
	for range time.Tick(namingInterval) {
		if problem := k.reviseNames(); problem != last {
			log.Printf("what keeps the cell's names from resolving in tasks: %q", problem)
			last = problem
		}
	}
}

// reviseNames says why the cell's names do not resolve in tasks, or returns "".
func (k *keeper) reviseNames() (problem string) {
	if os.Geteuid() != 0 {
		return "it is not root"
	} else if len(k.spawner.homes) == 0 {
		return "it may not make mount namespaces"
	}
	n := &k.names
	n.mu.Lock()
	defer n.mu.Unlock()
	var naming Naming
	data, err := os.ReadFile(k.folders.namingFile())
	if err == nil {
		err = json.Unmarshal(data, &naming)
	}
	if err != nil {
		return err.Error()
	}
	// A file that cannot be read is an empty one to the C library too.
	hostConf, _ := os.ReadFile(naming.HostConf)
	hostSwitch, _ := os.ReadFile(resolver.NSSwitch)
	conf, nsswitch := string(hostConf), string(hostSwitch)
	if naming.Off {
		n.stop()
		err = errors.New("its resolver is turned off")
	} else if err = n.listen(k.folders.TasksCopy(resolver.ResolvConf)); err == nil {
		n.serve(naming.Masters, hostServers(conf))
		conf, nsswitch = resolver.TasksConf(conf, n.sockets.UDP.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()), resolver.TasksSwitch(nsswitch)
	}
	if err = errors.Join(err, k.show(resolver.ResolvConf, conf), k.show(resolver.NSSwitch, nsswitch)); err != nil {
		return err.Error()
	}
	return ""
}

// hostServers follows the C library, which asks the host itself if it is told of no name server.
func hostServers(conf string) []string {
	if servers := resolver.NameServers(conf); len(servers) > 0 {
		return servers
	}
	return []string{net.JoinHostPort("127.0.0.1", fmt.Sprint(resolver.Port))}
}

// listen takes the address that running tasks know, if it can, and else a random one, since several borglets may share a host.
func (n *names) listen(tasksConf string) (err error) {
	if n.sockets != nil {
		return nil
	}
	const block = 153 // Of 127/8, and far from what others use.
	known, _ := os.ReadFile(tasksConf)
	var candidates []netip.AddrPort
	for _, server := range resolver.NameServers(string(known)) {
		if address := netip.MustParseAddrPort(server); netip.PrefixFrom(netip.AddrFrom4([4]byte{127, block}), 16).Contains(address.Addr()) {
			candidates = append(candidates, address)
		}
	}
	for range 3 {
		candidates = append(candidates, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, block, byte(rand.N(256)), byte(1 + rand.N(254))}), resolver.Port))
	}
	for _, address := range candidates {
		if n.sockets, err = dnsserver.Listen(address.String()); err == nil {
			return nil
		}
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok { // The address differs each time.
		err = failure.Err
	}
	return fmt.Errorf("it cannot have port %d of a loopback address: %w", resolver.Port, err)
}

func (n *names) serve(masters, host []string) {
	if n.resolver == nil {
		n.resolver = resolver.New()
	}
	if n.resolver.SetServers(masters, host); n.serving {
		return
	}
	sockets := n.sockets
	n.serving = true
	go func() {
		log.Printf("the resolver has stopped: %v", sockets.Serve(context.Background(), n.resolver.Answer))
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.sockets == sockets {
			n.stop()
		}
	}()
}

func (n *names) stop() {
	if n.sockets != nil {
		n.sockets.Close()
		n.sockets, n.serving = nil, false
	}
}

// handOver keeps the sockets open through an upgrade, so that queries wait and are not refused. The caller holds the lock.
func (n *names) handOver(h *handover) {
	if n.sockets != nil {
		h.Resolver = &[2]int{h.keep(n.sockets.UDP), h.keep(n.sockets.TCP)}
	}
}

// inherit closes the files.
func (n *names) inherit(udpFile, tcpFile *os.File) {
	defer udpFile.Close()
	defer tcpFile.Close()
	udp, udpErr := net.FilePacketConn(udpFile)
	tcp, tcpErr := net.FileListener(tcpFile)
	if err := errors.Join(udpErr, tcpErr); err != nil {
		log.Printf("taking over the resolver: %v", err)
		return
	}
	n.sockets = &dnsserver.Sockets{UDP: udp.(*net.UDPConn), TCP: tcp.(*net.TCPListener)}
}
