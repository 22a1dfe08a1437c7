package schedulers

import "borgcell/state"

// DescribeRefusal returns the stable word for what Check says of one machine, and a phrase, as `why` would.
func DescribeRefusal(c *state.Cell, job *state.Job, m *state.Machine, refusal state.Refusal) (word, phrase string) {
	word, predicate := (&survey{cell: c, job: job}).describeCause(refusal, &tally{machines: 1, example: m, largest: m.Capacity})
	return word, m.Name + " " + predicate
}

// whatComesNext is for tasks that there is room for.
func whatComesNext(job *state.Job) string {
	if name := job.Spec.Scheduler; name != "" {
		return "waiting for the scheduler " + name
	}
	return "about to be placed"
}
