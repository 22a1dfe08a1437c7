package borglet

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"borgcell/borglet/isolate"
)

// defaultKeepFinished is how long a finished task's folder and logs are kept, unless the operator says otherwise.
const defaultKeepFinished = 24 * time.Hour

// Config describes a borglet. Only Dir is required, and Join the first time.
type Config struct {
	// Dir holds all that the borglet stores.
	Dir string
	// Listen is HOST:PORT, by default port 7710 on every address. Port 0 picks one.
	Listen string
	// Advertise is where masters reach the listener, if that is not its own address.
	Advertise string
	// Join is a machine token.
	Join string
	// Name defaults to the host's. It cannot change once the machine has enrolled.
	Name string
	// Owner is whom a borglet without root serves, by default the maker of the token. Root serves everyone.
	Owner string
	Offer
	// Ephemeral has the cell forget the machine once it is lost.
	Ephemeral bool
	// TaskPorts defaults to a range that the kernel does not use for outgoing connections.
	TaskPorts PortRange
	// KeepFinished defaults to a day.
	KeepFinished time.Duration
	// ReclaimAfter is how long a prod task keeps all that it has asked for. It defaults to reclaim.DefaultWindow.
	ReclaimAfter time.Duration
	// Runtime is the name or path of runc or crun, or NoRuntime. The default is whichever is there.
	Runtime string
	// ImageCache bounds the disk that unpacked images take. It defaults to a quarter of what the machine offers.
	ImageCache int64
	// ResolvConf is the file by which tasks resolve names outside the cell, by default the host's, or ResolverOff.
	ResolvConf string
	// Cgroup holds the keeper and the tasks. It defaults to the one that the borglet is started in.
	Cgroup isolate.Site
	// Masters replaces the addresses that came with the token.
	Masters []string
	Logger  *slog.Logger
	// Accepted, if set, is the last step of a start that works. It runs under the folder's lock, before the borglet calls itself ready.
	Accepted func() error

	// lowTemp lets tests name the only shared temporary folder, and have every disk taken for low.
	lowTemp string
}

// Offer is what the operator says of a machine. What is left out is measured.
type Offer struct {
	CPUMillis, RAM, Disk int64
	// GPUs counts devices.
	GPUs     *int
	GPUModel string
	Attrs    map[string]string
	// Pool keeps the machine for the jobs that name it.
	Pool string
	// AllowedPaths are the absolute paths of the folders at or below which jobs may name host paths.
	AllowedPaths []string
}

// PortRange is an inclusive range of ports.
type PortRange struct{ Low, High uint16 }

// ParsePortRange reads LOW-HIGH.
func ParsePortRange(text string) (PortRange, error) {
	first, second, _ := strings.Cut(text, "-")
	low, lowErr := strconv.ParseUint(strings.TrimSpace(first), 10, 16)
	high, highErr := strconv.ParseUint(strings.TrimSpace(second), 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return PortRange{}, fmt.Errorf("%q is not a range of ports: write LOW-HIGH, such as 20000-29999", text)
	}
	return PortRange{uint16(low), uint16(high)}, nil
}
