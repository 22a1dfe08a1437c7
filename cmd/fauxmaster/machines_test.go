package main

import (
	"strings"
	"testing"

	"borgcell/borglet/borglettest"
	"borgcell/cell"
	"borgcell/cmd/fauxmaster/internal/fleet"
	"borgcell/cmd/internal/machineflags"
)

func TestTheFlagsDescribeEveryMachine(t *testing.T) {
	master := borglettest.NewMaster(t)
	options := machinesOptions{join: master.Token.String(), count: 1, listen: "127.0.0.1:0",
		machine: machineflags.Flags{RAM: "8GiB", GPUModel: "T4", Pool: "research"}}
	if _, err := options.config(); err == nil || !strings.Contains(err.Error(), "give --gpu too") {
		t.Errorf("a model without GPUs gave %v", err)
	}

	options.machine.GPU = "4"
	config, err := options.config()
	borglettest.Check(t, err)
	machines, err := fleet.Listen(config)
	borglettest.Check(t, err)
	defer machines.Close()
	borglettest.Check(t, machines.Enrol(t.Context()))
	info := master.Poll(t, config.Name(0), nil).Info()
	want := cell.Amount{cell.CPU: defaultCPUMillis, cell.RAM: 8 * cell.GiB, cell.Disk: defaultDisk, cell.GPU: 4 * cell.WholeGPU}
	if info.Capacity.Amount() != want || info.GpuModel != "T4" || info.Pool != "research" {
		t.Errorf("the machine is %v", info)
	}
}
