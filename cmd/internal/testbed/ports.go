//go:build linux

package testbed

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Blocks end where a borglet's default range for tasks begins.
const firstBlock, endOfBlocks, blockSize = 10000, 20000, 100

// Ports is a block of ports that neither the kernel nor another testbed hands
// out, so that a daemon which restarts finds its port still free.
type Ports struct {
	// claim listens on the block's first port, which tells other processes that the block is taken.
	claim     net.Listener
	next, end int
}

// ReservePorts claims a block until Release.
func ReservePorts() (*Ports, error) {
	var ephemeralLow, ephemeralHigh int
	text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if err == nil {
		_, err = fmt.Sscan(string(text), &ephemeralLow, &ephemeralHigh)
	}
	if err != nil {
		return nil, err
	}
	for first := firstBlock; first < endOfBlocks; first += blockSize {
		end := first + blockSize
		if end > ephemeralLow && first <= ephemeralHigh {
			continue
		}
		if claim, err := net.Listen("tcp", Loopback(first)); err == nil {
			if allFree(first+1, end) {
				return &Ports{claim: claim, next: first + 1, end: end}, nil
			}
			claim.Close()
		}
	}
	return nil, errors.New("no block of free ports lies outside the kernel's ephemeral range")
}

// allFree binds without listening. A child that is forked meanwhile
// holds the socket until it execs, and a listening one would keep the port.
func allFree(first, end int) bool {
	for port := first; port < end; port++ {
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return false
		}
		err = errors.Join(unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(socket, &unix.SockaddrInet4{Port: port}), unix.Close(socket))
		if err != nil {
			return false
		}
	}
	return true
}

// Take returns the first of count ports in a row.
func (p *Ports) Take(count int) (int, error) {
	if p.next+count > p.end {
		return 0, fmt.Errorf("all %d ports of the block are in use", blockSize)
	}
	p.next += count
	return p.next - count, nil
}

// Release gives the block back.
func (p *Ports) Release() error { return p.claim.Close() }

// Loopback returns the address of a port on this machine.
func Loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }
