package jobfile

import (
	"fmt"
	"strconv"

	"go.starlark.net/starlark"

	"borgcell/cell"
)

var autoscaleField = field{
	name: "autoscale", only: cell.JobSpec_SERVICE, aliases: []string{"scaling", "autoscaling", "hpa"},
	read: readAutoscale,
	show: showAutoscale,
}

func readAutoscale(r *reader, s *cell.JobSpec, value starlark.Value) {
	call, ok := value.(*clause)
	if !ok || call.function != "autoscale" {
		r.expected("autoscale(min = ..., max = ..., cpu = ...)", value)
		return
	}
	a := &cell.Autoscale{}
	r.arguments(call, "max", parameters{
		"min": func(v starlark.Value) {
			if a.Min = r.count(v); scalarText(v) == "0" {
				r.fail("must be at least 1: with no task there is no load to measure")
			}
		},
		"max":        func(v starlark.Value) { a.Max = r.count(v) },
		"cpu":        func(v starlark.Value) { a.Cpu = parsed(r, v, parseShare) },
		"ram":        func(v starlark.Value) { a.Ram = parsed(r, v, parseShare) },
		"up_after":   func(v starlark.Value) { a.UpAfter = r.duration(v) },
		"down_after": func(v starlark.Value) { a.DownAfter = r.duration(v) },
	})
	s.Autoscale = a
}

func parseShare(text string) (float64, error) {
	share, err := strconv.ParseFloat(text, 64)
	if err != nil || share <= 0 {
		return 0, fmt.Errorf("%q is not a share of what a task asks for: write one such as 0.7", text)
	}
	return share, nil
}

func showAutoscale(s *cell.JobSpec) []Setting {
	a := s.Autoscale
	if a == nil {
		return nil
	}
	text := fmt.Sprintf("autoscale(min = %d, max = %d", a.Min, a.Max)
	if a.Cpu != 0 {
		text += fmt.Sprintf(", cpu = %g", a.Cpu)
	}
	if a.Ram != 0 {
		text += fmt.Sprintf(", ram = %g", a.Ram)
	}
	return single(fmt.Sprintf("%s, up_after = %q, down_after = %q)", text, cell.FormatDuration(a.UpAfter.AsDuration()), cell.FormatDuration(a.DownAfter.AsDuration())))
}
