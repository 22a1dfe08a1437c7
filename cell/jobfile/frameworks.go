package jobfile

import (
	"go.starlark.net/starlark"

	"borgcell/cell"
)

var schedulerField = field{
	name: "scheduler", aliases: []string{"scheduler_name", "framework"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Scheduler = r.text(v) },
	show: func(s *cell.JobSpec) []Setting { return single(s.Scheduler) },
}

var credentialsField = field{
	name: "credentials", process: true, aliases: []string{"identity", "service_account"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Credentials = r.truth(v) },
	show: func(s *cell.JobSpec) []Setting { return unlessFalse(s.Credentials) },
}
