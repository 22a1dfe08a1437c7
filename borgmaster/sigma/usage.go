package sigma

import (
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
)

// usageCharts is the part of a page that shows CPU and memory over time.
type usageCharts struct {
	Charts, Reclamation []chart
	// Mixed is set if the subject can have both prod and other work.
	Mixed bool
}

func (v *visit) loadUsage(request *api.SeriesRequest) *part[usageCharts] {
	return load(v, func() (charts usageCharts, err error) {
		if request.Since, request.Until, err = v.period(); err != nil {
			return charts, err
		}
		series, err := v.master.ReadSeries(v.ctx, request)
		if !slices.ContainsFunc(series.GetPoints(), hasSomething) {
			return charts, err
		}
		p := plot{points: series.Points, step: series.Step.AsDuration(), zone: v.zone}
		// Unless a period is asked for, a young subject fills its charts.
		p.from, p.to = p.points[0].At.AsTime(), p.points[len(p.points)-1].At.AsTime().Add(p.step)
		if request.Since != nil {
			if p.from, p.to = request.Since.AsTime(), time.Now(); request.Until != nil {
				p.to = request.Until.AsTime()
			}
		}
		return p.usageCharts(request, v.param("work")), nil
	})
}

func hasSomething(point *api.Point) bool {
	return point.Capacity.GetCpuMillis() > 0 || point.Prod.GetTasks()+point.NonProd.GetTasks() > 0
}

type levelOf = func(*api.Point) *api.Level

func (p plot) usageCharts(request *api.SeriesRequest, work string) usageCharts {
	charts := usageCharts{Mixed: request.Job == ""}
	hasCapacity := request.Job == "" && request.Owner == ""
	lends := slices.ContainsFunc(p.points, func(point *api.Point) bool { return point.Lent.Amount() != cell.Amount{} })
	prod, nonProd := (*api.Point).GetProd, (*api.Point).GetNonProd
	if !charts.Mixed {
		if work = "batch"; slices.ContainsFunc(p.points, func(point *api.Point) bool { return point.Prod.GetTasks() > 0 }) {
			work = "prod"
		}
	}
	for d, title := range []string{cell.CPU: "CPU", cell.RAM: "Memory"} {
		d := cell.Dimension(d)
		levels := []levelOf{prod, nonProd}
		traces := []trace{
			{Label: "Prod", Class: "prod", Filled: true, value: used(d, prod)},
			{Label: "Batch", Class: "batch", Filled: true, stacked: work != "batch", value: used(d, nonProd)},
		}
		if only := slices.Index([]string{"prod", "batch"}, work); only >= 0 {
			levels, traces = levels[only:only+1], traces[only:only+1]
			traces[0].Label = "Used"
		}
		traces = append(traces,
			trace{Label: "Reserved", Class: "reserved", value: total(d, levels, (*api.Level).GetReservation)},
			trace{Label: "Limits", Class: "limit", value: total(d, levels, (*api.Level).GetLimit)})
		if hasCapacity {
			traces = append(traces, trace{Label: "Capacity", Class: "capacity", value: amount(d, (*api.Point).GetCapacity)})
		}
		if lends {
			charts.Reclamation = append(charts.Reclamation, p.chart(title+" reclaimed", d, lowRows,
				trace{Label: "Lent by prod", Class: "lent", Filled: true, value: amount(d, (*api.Point).GetLent)},
				trace{Label: "Gained by batch", Class: "gained", Filled: true, value: amount(d, (*api.Point).GetBorrowed)}))
		}
		charts.Charts = append(charts.Charts, p.chart(title+" used", d, tallRows, traces...))
	}
	return charts
}

func used(d cell.Dimension, level levelOf) func(*api.Point) (int64, bool) {
	return func(point *api.Point) (int64, bool) {
		usage := level(point).GetUsage()
		return usage.Amount()[d], usage != nil || level(point).GetTasks() == 0
	}
}

func total(d cell.Dimension, levels []levelOf, of func(*api.Level) *cell.Resources) func(*api.Point) (int64, bool) {
	return func(point *api.Point) (sum int64, known bool) {
		for _, level := range levels {
			sum += of(level(point)).Amount()[d]
		}
		return sum, true
	}
}

func amount(d cell.Dimension, of func(*api.Point) *cell.Resources) func(*api.Point) (int64, bool) {
	return func(point *api.Point) (int64, bool) { return of(point).Amount()[d], true }
}
