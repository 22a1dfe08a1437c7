package reclaim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func saved(t rapid.TB, e *Estimator) []byte {
	data, err := e.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func restored(t rapid.TB, e *Estimator) *Estimator {
	fresh := New(Config{Window: e.window})
	if err := fresh.UnmarshalBinary(saved(t, e)); err != nil {
		t.Fatal(err)
	}
	return fresh
}

func TestNothingIsReclaimedBetweenARestoreAndTheNextSample(t *testing.T) {
	m := newMachine(0, 1)
	m.run(time.Hour)
	m.Estimator = restored(t, m.Estimator)
	between(t, "the machine", m.reserved(), 100, 100)
	between(t, "the task", m.Reservation(0), 100, 100)
	m.sample(time.Second)
	between(t, "the machine, once sampled", m.reserved(), 0, 12)
}

func TestTheSavedSizeIsThatOfThisFormatVersion(t *testing.T) {
	if size := len(saved(t, newMachine(0, 1).Estimator)); formatVersion != 1 || size != 917 {
		t.Errorf("format %d takes %d bytes for one task: a new layout needs a new version", formatVersion, size)
	}
}

func TestDamagedDataIsRefusedAndChangesNothing(t *testing.T) {
	m := newMachine(0, 1)
	m.run(time.Hour)
	good := saved(t, m.Estimator)
	for i := range good {
		flipped := slices.Clone(good)
		flipped[i] ^= 0x10
		if m.UnmarshalBinary(flipped) == nil || m.UnmarshalBinary(good[:i]) == nil {
			t.Fatalf("damage at byte %d was accepted", i)
		}
	}
	if !slices.Equal(saved(t, m.Estimator), good) {
		t.Error("the estimator changed")
	}
	if err := m.UnmarshalBinary([]byte{9}); err == nil || !strings.Contains(err.Error(), "format 9") {
		t.Errorf("a later format gave %v", err)
	}
}
