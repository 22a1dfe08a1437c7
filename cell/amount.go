package cell

import "strings"

// Dimension is one kind of resource.
type Dimension int

// The dimensions, in bytes and in thousandths of a core or a device.
const (
	CPU Dimension = iota
	RAM
	Disk
	GPU
	Dimensions
)

// String returns the dimension's field name in a job file.
func (d Dimension) String() string {
	return [...]string{"cpu", "ram", "disk", "gpu"}[d]
}

// Format writes a quantity of d as a job file would.
func (d Dimension) Format(quantity int64) string {
	if d == CPU || d == GPU {
		return FormatCPU(quantity)
	}
	return FormatSize(quantity)
}

// Amount is Resources as a value, for arithmetic without allocation.
type Amount [Dimensions]int64

// Amount returns r as a value. A nil r is nothing.
func (r *Resources) Amount() Amount {
	return Amount{CPU: r.GetCpuMillis(), RAM: r.GetRamBytes(), Disk: r.GetDiskBytes(), GPU: r.GetGpuMillis()}
}

// Resources returns a as a message.
func (a Amount) Resources() *Resources {
	return &Resources{CpuMillis: a[CPU], RamBytes: a[RAM], DiskBytes: a[Disk], GpuMillis: a[GPU]}
}

// Plus returns a + b.
func (a Amount) Plus(b Amount) Amount {
	for d := range a {
		a[d] += b[d]
	}
	return a
}

// Minus returns a - b.
func (a Amount) Minus(b Amount) Amount {
	for d := range a {
		a[d] -= b[d]
	}
	return a
}

// Times returns n times a.
func (a Amount) Times(n int64) Amount {
	for d := range a {
		a[d] *= n
	}
	return a
}

// Max returns the larger of a and b in each dimension.
func (a Amount) Max(b Amount) Amount {
	for d := range a {
		a[d] = max(a[d], b[d])
	}
	return a
}

// Within reports whether a is at most b in every dimension.
func (a Amount) Within(b Amount) bool { return a.Max(b) == b }

// DominantShare returns the largest fraction of whole that a takes in any dimension.
func (a Amount) DominantShare(whole Amount) float64 {
	var share float64
	for d := range a {
		if whole[d] > 0 {
			share = max(share, float64(a[d])/float64(whole[d]))
		}
	}
	return share
}

// String lists the dimensions that are not zero, as in "cpu 0.5, ram 1GiB".
func (a Amount) String() string {
	var parts []string
	for d := range Dimensions {
		if a[d] != 0 {
			parts = append(parts, d.String()+" "+d.Format(a[d]))
		}
	}
	if parts == nil {
		return "nothing"
	}
	return strings.Join(parts, ", ")
}

// FitsIn is Within for room that may be overdrawn: asking for none of something always fits.
func (a Amount) FitsIn(room Amount) bool {
	for d, need := range a {
		if need > 0 && need > room[d] {
			return false
		}
	}
	return true
}
