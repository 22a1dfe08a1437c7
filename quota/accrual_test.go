package quota

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"borgcell/cell"
)

func TestAnAccrualIsExactBeyond64Bits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var sum Accrual
	want := new(big.Int)
	for range 1000 {
		bytes, ms := random.Int64N(1<<55), random.Int64N(1<<36)
		var one Accrual
		one.Used.Add(cell.Amount{cell.RAM: bytes, cell.GPU: -1}, ms)
		sum = AccrualOf(sum.Words())
		sum.Add(&one)
		want.Add(want, new(big.Int).Mul(big.NewInt(bytes), big.NewInt(ms)))
	}
	got := new(big.Int).SetUint64(sum.Used[cell.RAM].high)
	if got.Lsh(got, 64).Add(got, new(big.Int).SetUint64(sum.Used[cell.RAM].low)); got.Cmp(want) != 0 {
		t.Errorf("the sum is %v, and should be %v", got, want)
	}
	if whole, _ := want.Float64(); math.Abs(sum.Used.Hours(cell.RAM)/(whole/(1<<30)/3_600_000)-1) > 1e-15 {
		t.Errorf("%v byte-milliseconds make %v GiB-hours", want, sum.Used.Hours(cell.RAM))
	}
	if sum.Requested != (Integral{}) || sum.Used.Hours(cell.GPU) != 0 {
		t.Errorf("other figures have changed: %v", sum)
	}
}
