package link

import (
	"fmt"
	"testing"

	"borgcell/cell/api"
)

func TestSharesAreEvenAndOnlyALostMastersMachinesMove(t *testing.T) {
	const machines, lost = 9000, 22
	three, two := &api.Assignment{Replicas: []uint64{21, lost, 23}}, &api.Assignment{Replicas: []uint64{21, 23}}
	shares := map[uint64]int{}
	for i := range machines {
		name := fmt.Sprint("m", i)
		before, after := Poller(three, name), Poller(two, name)
		if shares[before]++; after != before && before != lost {
			t.Fatalf("%s moved from %d to %d", name, before, after)
		}
	}
	for _, master := range three.Replicas {
		if shares[master] < 2800 || shares[master] > 3200 {
			t.Errorf("the shares are %v", shares)
		}
	}
}
