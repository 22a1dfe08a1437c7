package jobfile

import (
	"go.starlark.net/starlark"

	"borgcell/cell"
)

var opportunisticField = field{
	name: "opportunistic", only: cell.JobSpec_BATCH,
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Opportunistic = r.truth(v) },
	show: func(s *cell.JobSpec) []Setting { return unlessFalse(s.Opportunistic) },
}
