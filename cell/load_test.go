package cell

import (
	"slices"
	"testing"
)

func TestNamedDevicesMustBeEnoughDistinctAndFree(t *testing.T) {
	space, load := MachineSpace(Amount{GPU: 3000}), &Load{}
	load.Add(Amount{GPU: 600}, []uint32{0}, 1)
	for _, c := range []struct {
		request int64
		devices []uint32
		want    bool
	}{
		{400, []uint32{0}, true}, {400, []uint32{2}, true}, {2000, []uint32{2, 1}, true}, {0, nil, true},
		{401, []uint32{0}, false}, {400, nil, false}, {400, []uint32{3}, false}, {400, []uint32{1, 2}, false},
		{2000, []uint32{1, 1}, false}, {2000, []uint32{0, 1}, false}, {0, []uint32{1}, false},
	} {
		if got := space.TakesOn(load, Amount{GPU: c.request}, c.devices); got != c.want {
			t.Errorf("%d on %v gave %v", c.request, c.devices, got)
		}
	}
}

func TestAskingForNoneFitsWhereItIsOverdrawn(t *testing.T) {
	space, load := MachineSpace(Amount{CPU: 1000, RAM: GiB}), Load{Amount: Amount{Disk: 1}}
	if d, short := space.Shortage(&load, Amount{CPU: 1000, RAM: GiB}); short {
		t.Errorf("an exact fit is short of %s", d)
	}
	if d, short := space.Shortage(&load, Amount{CPU: 1, RAM: GiB + 1, Disk: 1}); !short || d != RAM {
		t.Errorf("got %s, %v; want ram", d, short)
	}
}

func TestGPUsAreCountedAndChosenByDevice(t *testing.T) {
	space := MachineSpace(Amount{GPU: 4 * WholeGPU})
	var load Load
	load.Add(Amount{GPU: 300}, []uint32{1}, 1)
	load.Add(Amount{GPU: 600}, []uint32{2}, 1)
	for request, want := range map[int64][]uint32{400: {2}, 401: {1}, 701: {0}, 2000: {0, 3}, 3000: nil} {
		demand := Amount{GPU: request}
		if lacks := space.Lacks(&load, demand, GPU); lacks != (want == nil) {
			t.Errorf("for %d, lacks is %v", request, lacks)
		} else if !lacks && !slices.Equal(space.ChooseGPUs(&load, demand), want) {
			t.Errorf("%d goes on %v, want %v", request, space.ChooseGPUs(&load, demand), want)
		}
	}
	if devices := space.ChooseGPUs(&load, Amount{CPU: 1}); devices != nil {
		t.Errorf("asking for none gave %v", devices)
	}
}

func TestAnAllocOffersOnlyItsShareOfItsDevice(t *testing.T) {
	alloc := Space{Capacity: Amount{GPU: 500}, GPUs: []uint32{5}}
	var load Load
	load.Add(Amount{GPU: 200}, alloc.ChooseGPUs(&load, Amount{GPU: 200}), 1)
	if load.OnGPU(5) != 200 || alloc.Lacks(&load, Amount{GPU: 300}, GPU) || !alloc.Lacks(&load, Amount{GPU: 301}, GPU) {
		t.Errorf("beside %v the alloc has %d free", load, alloc.FreeOnGPU(&load, 5))
	}
}

func TestACloneChangesApartFromItsLoad(t *testing.T) {
	demand, devices := Amount{CPU: 500, GPU: 2 * WholeGPU}, []uint32{0, 3}
	var load Load
	load.Add(demand, devices, 1)
	clone := load.Clone()
	clone.Add(demand, devices, -1)
	if clone.Amount != (Amount{}) || clone.OnGPU(3) != 0 || load.Amount != demand || load.OnGPU(3) != WholeGPU {
		t.Errorf("the load is %#v, and its emptied clone %#v", load, clone)
	}
}
