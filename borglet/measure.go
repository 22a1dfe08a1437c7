package borglet

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"borgcell/borglet/disk"
	"borgcell/borglet/gpus"
	"borgcell/borglet/isolate"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/release"
)

// measure describes the machine as it is now, whatever it was at the last start.
func measure(c Config, dir string, whole isolate.Host, devices gpus.Set) (*cell.MachineInfo, error) {
	space, err := disk.Measure(dir)
	if err != nil {
		return nil, err
	}
	if whole.RAM == 0 {
		return nil, errors.New("measuring memory: /proc/meminfo cannot be read")
	}
	ports := cmp.Or(c.TaskPorts, portsOutside(ephemeralPorts()))
	return &cell.MachineInfo{
		Capacity: &cell.Resources{
			CpuMillis: cmp.Or(c.CPUMillis, whole.CPUMillis),
			RamBytes:  cmp.Or(c.RAM, whole.RAM),
			DiskBytes: cmp.Or(c.Disk, min(max(space.Total-space.Floor(), 0), cell.MaxSize)),
			GpuMillis: int64(len(devices.IDs)) * cell.WholeGPU,
		},
		Attrs:          c.Attrs,
		Pool:           c.Pool,
		Ephemeral:      c.Ephemeral,
		GpuModel:       devices.Model,
		Arch:           runtime.GOARCH,
		Os:             runtime.GOOS,
		PortLow:        uint32(ports.Low),
		PortHigh:       uint32(ports.High),
		Condition:      diskCondition(space, false),
		KeepFinishedMs: c.KeepFinished.Milliseconds(),
		Version:        release.Version(),
	}, nil
}

// DefaultTaskPorts lies below the ephemeral ports of a kernel with default settings.
var DefaultTaskPorts = PortRange{20000, 32767}

// portsOutside picks the tasks' ports, given the kernel's ephemeral ones.
func portsOutside(ephemeral PortRange) PortRange {
	const enough, lowest, highest = 1000, 10000, 65535
	switch {
	case ephemeral.Low >= DefaultTaskPorts.Low+enough:
		return PortRange{DefaultTaskPorts.Low, min(DefaultTaskPorts.High, ephemeral.Low-1)}
	case ephemeral.Low >= lowest+enough:
		return PortRange{lowest, ephemeral.Low - 1}
	case ephemeral.High <= highest-enough:
		return PortRange{ephemeral.High + 1, highest}
	}
	return DefaultTaskPorts // Nothing is safe, so the probe before each launch has to do.
}

func ephemeralPorts() PortRange {
	ports := PortRange{32768, 60999}
	if data, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		_, _ = fmt.Sscan(string(data), &ports.Low, &ports.High)
	}
	return ports
}

// defaultName adds an unusual port to the host's name, so that several borglets can share a host.
func defaultName(host string, port int) string {
	name := strings.ToLower(host)
	if cell.CheckMachineName(name) != nil {
		name = cmp.Or(cell.NearestLabel(name), "machine")
	}
	if port == api.BorgletPort {
		return name
	}
	last := strings.LastIndex(name, ".") + 1
	return fmt.Sprintf("%s%.57s-%d", name[:last], name[last:], port)
}
