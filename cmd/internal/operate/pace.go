package operate

import (
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
)

// pace tells the time left from how fast a batch job's tasks have finished since any was seen running.
type pace struct {
	since, last time.Time
	from, done  uint32
}

func (p *pace) note(job *api.JobStatus, now time.Time) {
	switch done := tasksThere(job); {
	case job.Kind != "batch":
	case p.since.IsZero() && job.Tasks.GetRunning() > 0 || done < p.done:
		*p = pace{since: now, from: done, done: done}
	case done > p.done && !p.since.IsZero():
		p.last, p.done = now, done
	}
}

// left returns the end of a line of progress, or "" if too little has been seen.
func (p *pace) left(job *api.JobStatus, now time.Time) string {
	if p.done == p.from || p.done >= job.Replicas || now.Sub(p.since) < time.Second {
		return ""
	}
	each := p.last.Sub(p.since).Seconds() / float64(p.done-p.from)
	seconds := each*float64(job.Replicas-p.done) - now.Sub(p.last).Seconds()
	if seconds <= 0 { // The rest are slower than those so far.
		return ""
	}
	unit := time.Second
	if seconds > 600 {
		unit = time.Minute
	}
	return "; about " + cell.FormatDuration(max(time.Duration(min(seconds, 1e9)*float64(time.Second)).Round(unit), unit)) + " left"
}
