package sigma

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
)

const (
	// Paths are drawn in a square of this side, which is stretched to the chart's shape.
	plotSide = 1000
	// A chart has at most this many rows in its grid.
	tallRows, lowRows = 5, 2
	// hoverColumns is at most how many places of a chart tell their values under the pointer.
	hoverColumns = 60
)

// A trace is one quantity of a chart.
type trace struct {
	Label, Class string
	// value is false where the quantity is not known.
	value func(*api.Point) (int64, bool)
	// A trace that is Filled is an area. One that is stacked lies on the trace before it.
	Filled, stacked bool

	Line, Area, Latest string
}

// A mark is a text at a place on an axis, in percent.
type mark struct {
	At, Width float64
	Text      string
}

type chart struct {
	Title, Unit   string
	Traces        []trace
	Rows, Columns []mark
	Hovers        []mark
}

// A plot is the points that several charts share, and the time that they span.
type plot struct {
	points   []*api.Point
	step     time.Duration
	from, to time.Time
	zone     *time.Location
}

func (p plot) across(t time.Time) float64 {
	return min(max(float64(t.Sub(p.from))/float64(p.to.Sub(p.from)), 0), 1)
}

func (p plot) chart(title string, d cell.Dimension, mostRows float64, traces ...trace) chart {
	c := chart{Title: title, Traces: traces, Columns: p.timeMarks(), Hovers: p.hovers(d, traces)}
	if d == cell.CPU {
		c.Unit = "cores"
	}
	// The heights of each trace, with NaN where it has none.
	heights, peak := make([][]float64, len(traces)), 0.0
	for i, t := range traces {
		c.Traces[i].Latest = "–"
		for n, point := range p.points {
			height := math.NaN()
			if value, known := t.value(point); known && !point.Gap {
				if height, c.Traces[i].Latest = float64(value), formatAmount(d, value); t.stacked {
					height += orZero(heights[i-1][n])
				}
				peak = max(peak, height)
			}
			heights[i] = append(heights[i], height)
		}
	}
	step := gridStep(d, peak/mostRows)
	rows := max(math.Ceil(peak/step), 1)
	for row := range int(rows) + 1 {
		c.Rows = append(c.Rows, mark{At: hundredths(1 - float64(row)/rows), Text: formatAmount(d, int64(step)*int64(row))})
	}
	for i, t := range traces {
		base := make([]float64, len(p.points))
		if t.stacked {
			base = heights[i-1]
		}
		if t.stacked && slices.Equal(heights[i], base) { // Its line would hide the one below.
			continue
		}
		line, area := p.paths(heights[i], base, rows*step)
		if c.Traces[i].Line = line; t.Filled {
			c.Traces[i].Area = area
		}
	}
	return c
}

func orZero(height float64) float64 {
	if math.IsNaN(height) {
		return 0
	}
	return height
}

func hundredths(fraction float64) float64 { return math.Round(1e4*fraction) / 100 }

// paths draws each run of known heights by itself, from the start of its first step to the end of its last.
func (p plot) paths(heights, base []float64, top float64) (line, area string) {
	var upper, lower []string
	add := func(n int, into time.Duration) {
		x := plotSide * p.across(p.points[n].At.AsTime().Add(into))
		upper = append(upper, fmt.Sprintf("%.0f,%.0f", x, plotSide*(1-heights[n]/top)))
		lower = append(lower, fmt.Sprintf("%.0f,%.0f", x, plotSide*(1-orZero(base[n])/top)))
	}
	for n := range heights {
		if math.IsNaN(heights[n]) {
			continue
		}
		if upper == nil {
			add(n, 0)
		}
		if add(n, p.step/2); n+1 == len(heights) || math.IsNaN(heights[n+1]) {
			add(n, p.step)
			slices.Reverse(lower)
			line += "M" + strings.Join(upper, " ")
			area += "M" + strings.Join(slices.Concat(upper, lower), " ") + "Z"
			upper, lower = nil, nil
		}
	}
	return line, area
}

// gridStep rounds an amount up.
func gridStep(d cell.Dimension, least float64) float64 {
	if d == cell.RAM {
		return math.Exp2(math.Ceil(math.Log2(max(least, float64(cell.MiB)))))
	}
	least = max(least, 10)
	power := math.Pow(10, math.Floor(math.Log10(least)))
	for _, times := range []float64{1, 2, 2.5, 5} {
		if power*times >= least {
			return power * times
		}
	}
	return power * 10
}

var timeSteps = []time.Duration{
	15 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 6 * time.Hour, 12 * time.Hour, cell.Day, 2 * cell.Day, 7 * cell.Day, 14 * cell.Day,
}

func (p plot) timeMarks() (marks []mark) {
	const most = 5
	span := p.to.Sub(p.from)
	step := (span/most + cell.Day).Truncate(cell.Day)
	if at := slices.IndexFunc(timeSteps, func(step time.Duration) bool { return step >= span/most }); at >= 0 {
		step = timeSteps[at]
	}
	_, seconds := p.to.In(p.zone).Zone()
	offset := time.Duration(seconds) * time.Second
	zone := time.FixedZone("", seconds)
	for at := p.from.Add(offset).Truncate(step).Add(step - offset).In(zone); at.Before(p.to); at = at.Add(step) {
		layout := "15:04"
		if step < time.Minute {
			layout = time.TimeOnly
		} else if at.Hour() == 0 && at.Minute() == 0 {
			layout = "Jan 2"
		}
		if across := p.across(at); across < 0.97 {
			marks = append(marks, mark{At: hundredths(across), Text: at.Format(layout)})
		}
	}
	return marks
}

func (p plot) hovers(d cell.Dimension, traces []trace) (marks []mark) {
	for some := range slices.Chunk(p.points, len(p.points)/hoverColumns+1) {
		point, start := some[len(some)/2], some[0].At.AsTime()
		lines := []string{point.At.AsTime().In(p.zone).Format(clockLayout)}
		for _, t := range traces {
			if value, known := t.value(point); known && !point.Gap {
				lines = append(lines, t.Label+": "+formatAmount(d, value))
			}
		}
		left, right := p.across(start), p.across(start.Add(time.Duration(len(some))*p.step))
		marks = append(marks, mark{hundredths(left), hundredths(right - left), strings.Join(lines, "\n")})
	}
	return marks
}
