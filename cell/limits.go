package cell

import "strings"

func (l *Limits) fields() [Dimensions]**int64 {
	return [...]**int64{CPU: &l.CpuMillis, RAM: &l.RamBytes, Disk: &l.DiskBytes, GPU: &l.GpuMillis}
}

// Of returns the limit on a dimension, if there is one.
func (l *Limits) Of(d Dimension) (int64, bool) {
	if l == nil || *l.fields()[d] == nil {
		return 0, false
	}
	return **l.fields()[d], true
}

// Set limits a dimension, or with nil lifts its limit.
func (l *Limits) Set(d Dimension, limit *int64) { *l.fields()[d] = limit }

// Any reports whether some dimension is limited.
func (l *Limits) Any() bool {
	return l != nil && (l.CpuMillis != nil || l.RamBytes != nil || l.DiskBytes != nil || l.GpuMillis != nil)
}

// Cover reports whether amount is within every limit.
func (l *Limits) Cover(amount Amount) bool {
	for d := range Dimensions {
		if limit, ok := l.Of(d); ok && amount[d] > limit {
			return false
		}
	}
	return true
}

// Text lists the limits, as in "cpu 8, ram 16GiB", or is empty if there are none.
func (l *Limits) Text() string {
	var parts []string
	for d := range Dimensions {
		if limit, ok := l.Of(d); ok {
			parts = append(parts, d.String()+" "+d.Format(limit))
		}
	}
	return strings.Join(parts, ", ")
}
