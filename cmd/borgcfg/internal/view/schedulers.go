package view

import (
	"fmt"

	"borgcell/cell/api"
)

// Schedulers makes the table of `get schedulers`.
func Schedulers(schedulers []*api.SchedulerStatus) *Table {
	return tableOf(schedulers, func(s *api.SchedulerStatus) []string {
		return []string{s.Name, s.State, fmt.Sprint(s.Jobs), fmt.Sprint(s.Pending), fmt.Sprint(s.Granted), fmt.Sprint(s.Refused), s.LastRefusal}
	}, "NAME", "STATE", "JOBS", "PENDING", "GRANTED", "REFUSED", "LAST-REFUSAL")
}
