package view

import (
	"cmp"
	"io"
	"math"
	"slices"
	"strconv"

	"borgcell/cell/api"
)

// ChargesReport is the answer of `usage`.
type ChargesReport struct {
	Charges *api.Charges
	ByJob   bool
}

// MarshalJSON returns the period and its charges.
func (r ChargesReport) MarshalJSON() ([]byte, error) { return object{r.Charges}.MarshalJSON() }

// Write writes the period, a row for each charge, and one for their sum.
func (r ChargesReport) Write(w io.Writer) error {
	const layout = "2006-01-02 15:04:05 -07:00"
	since, until := r.Charges.Since.AsTime().Local(), r.Charges.Until.AsTime().Local()
	var p page
	switch {
	case since.Equal(until):
		p.line("The period is empty: both its ends go back to %s, as charges are kept by the hour, and older ones by the day.", since.Format(layout))
		return p.send(w)
	case len(r.Charges.Charges) == 0:
		p.line("Nothing was charged from %s to %s.", since.Format(layout), until.Format(layout))
		return p.send(w)
	}
	charges := r.Charges.Charges
	if r.ByJob {
		charges = slices.SortedStableFunc(slices.Values(charges), func(a, b *api.Charge) int { return cmp.Compare(b.RequestedCoreHours, a.RequestedCoreHours) })
	}
	var total hours
	table := tableOf(charges, func(charge *api.Charge) []string {
		own := hours{
			charge.RequestedCoreHours, charge.UsedCoreHours, charge.RequestedRamGibHours, charge.UsedRamGibHours, charge.RequestedGpuHours, charge.RequestedDiskGibHours,
		}
		for i := range total {
			total[i] += own[i]
		}
		if r.ByJob {
			return own.row(cmp.Or(charge.Job, "(others)"), charge.Band)
		}
		return own.row(charge.Owner, charge.Band)
	}, "OWNER", "BAND", "CPU-REQUESTED", "CPU-USED", "RAM-REQUESTED", "RAM-USED", "GPU", "DISK")
	if table.rows = append(table.rows, total.row("TOTAL", "")); r.ByJob {
		table.header[0] = "JOB"
	}
	p.line("From %s to %s, in core-hours, GiB-hours and GPU-hours:", since.Format(layout), until.Format(layout))
	p.table(table, 0, "")
	return p.send(w)
}

type hours [6]float64

// row shows two decimals, or three digits of what is smaller. GPU and disk are left out where nobody has any.
func (h hours) row(names ...string) []string {
	const alwaysShown = 4
	for i, value := range h {
		switch {
		case value > 0:
			names = append(names, strconv.FormatFloat(value, 'f', min(max(2-int(math.Floor(math.Log10(value))), 2), 6), 64))
		case i < alwaysShown:
			names = append(names, "0")
		default:
			names = append(names, "")
		}
	}
	return names
}
