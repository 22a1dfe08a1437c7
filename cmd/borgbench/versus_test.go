//go:build linux

package main

import (
	"testing"
	"time"

	"borgcell/cmd/borgbench/internal/peers"
)

func TestTheRatioIsToTheBestPeer(t *testing.T) {
	who := []peers.Peer{{Name: peers.Nomad}, {Name: peers.Kubernetes}}
	outcomes := []peers.Outcome{{Tasks: 100, Took: 10 * time.Second, MiB: 400}, {Tasks: 100, Took: 5 * time.Second, MiB: 1200}}
	for _, test := range []struct {
		score score
		best  peers.Name
		ratio float64
	}{
		{rateScore("a rate", 100), peers.Kubernetes, 5},
		{memoryScore("a size", 800), peers.Nomad, 0.5},
	} {
		if got := test.score.judge(who, outcomes, ""); got.BestPeer != test.best || got.Ratio != test.ratio {
			t.Errorf("%s is %g times that of %s, want %g times that of %s", test.score.name, got.Ratio, got.BestPeer, test.ratio, test.best)
		}
	}
}
