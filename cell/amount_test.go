package cell

import "testing"

func TestAmountArithmetic(t *testing.T) {
	a := Amount{CPU: 500, RAM: GiB}
	if got := a.Times(3).Minus(a).Plus(Amount{Disk: MiB}).Resources().Amount().String(); got != "cpu 1, ram 2GiB, disk 1MiB" {
		t.Errorf("got %s", got)
	}
	if got := a.DominantShare(Amount{CPU: 4000, RAM: 2 * GiB}); got != 0.5 {
		t.Errorf("the dominant share is %v, want 0.5", got)
	}
}
