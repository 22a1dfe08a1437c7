package quota

import (
	"math"
	"math/bits"
	"time"

	"borgcell/cell"
)

// Accrual is resources times milliseconds. It is exact, and so has 128 bits: a large owner's bytes outgrow 64 within the hour.
type Accrual struct{ Requested, Used Integral }

// Integral is an Amount times milliseconds.
type Integral [cell.Dimensions]wide

type wide struct{ low, high uint64 }

func (w *wide) add(other wide) {
	var carry uint64
	w.low, carry = bits.Add64(w.low, other.low, 0)
	w.high += other.high + carry
}

// Add takes an amount that lasted so long. What is negative counts as nothing.
func (i *Integral) Add(amount cell.Amount, ms int64) {
	for d := range i {
		high, low := bits.Mul64(uint64(max(amount[d], 0)), uint64(max(ms, 0)))
		i[d].add(wide{low, high})
	}
}

// Amount returns what the integral is of, if that lasted one millisecond.
func (i *Integral) Amount() (amount cell.Amount) {
	for d := range i {
		amount[d] = int64(i[d].low)
	}
	return amount
}

// Hours returns core-hours, GiB-hours or GPU-hours.
func (i *Integral) Hours(d cell.Dimension) float64 {
	unit := float64(cell.GiB)
	if d == cell.CPU || d == cell.GPU {
		unit = 1000
	}
	return (math.Ldexp(float64(i[d].high), 64) + float64(i[d].low)) / (unit * float64(time.Hour.Milliseconds()))
}

// Add adds another accrual.
func (a *Accrual) Add(other *Accrual) {
	for d := range cell.Dimensions {
		a.Requested[d].add(other.Requested[d])
		a.Used[d].add(other.Used[d])
	}
}

// Size ranks accruals. It takes 4 GiB for a core and a GPU for 16, about as machines are built and priced.
func (a *Accrual) Size() float64 {
	return a.Requested.Hours(cell.CPU) + a.Requested.Hours(cell.RAM)/4 + a.Requested.Hours(cell.GPU)*16
}

const accrualWords = 4 * int(cell.Dimensions)

// word puts first the words that are seldom zero.
func (a *Accrual) word(i int) *uint64 {
	w := &a.Requested[i/2%int(cell.Dimensions)]
	if i%2 == 1 {
		w = &a.Used[i/2%int(cell.Dimensions)]
	}
	if i < accrualWords/2 {
		return &w.low
	}
	return &w.high
}

// Words returns the stored form, which leaves out the zeros at its end.
func (a *Accrual) Words() []uint64 {
	count := accrualWords
	for count > 0 && *a.word(count - 1) == 0 {
		count--
	}
	words := make([]uint64, count)
	for i := range words {
		words[i] = *a.word(i)
	}
	return words
}

// AccrualOf reverses Words.
func AccrualOf(words []uint64) (a Accrual) {
	for i, word := range words[:min(len(words), accrualWords)] {
		*a.word(i) = word
	}
	return a
}
