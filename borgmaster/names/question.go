package names

import (
	"slices"
	"strconv"
	"strings"

	"borgcell/cell"
)

// subject is what a name in the zone stands for: [[_PORT.]_tcp.][INDEX.]JOB.OWNER, or what is above that.
type subject struct {
	cell.Name
	// service is set below _tcp, and port below that.
	service bool
	port    string
}

// parseSubject reads the labels in front of the zone, and reports false if no such name could exist.
func parseSubject(labels []string) (s subject, ok bool) {
	next := func() (label string) {
		if last := len(labels) - 1; last >= 0 {
			label, labels = labels[last], labels[:last]
		}
		return label
	}
	s.Owner, s.Job = next(), next()
	label := next()
	if index, err := strconv.ParseUint(label, 10, 32); err == nil && strconv.FormatUint(index, 10) == label {
		s.Index, s.IsTask, label = uint32(index), true, next()
	}
	if s.service = label == "_tcp"; !s.service {
		return s, label == ""
	}
	label = next()
	s.port, ok = strings.CutPrefix(label, "_")
	return s, (label == "" || ok && s.port != "") && len(labels) == 0
}

// taskName returns the name of one of the job's tasks.
func (s subject) taskName(index uint32, zone string) string {
	return strconv.FormatUint(uint64(index), 10) + "." + s.Job + "." + s.Owner + "." + zone
}

// mostTried bounds the search for more hosts, or for a port, in a very large job.
const mostTried = 10_000

// find returns up to so many of the healthy tasks that the name stands for.
func (x *Index) find(s subject, most int) (found []*cell.Endpoint) {
	matches := func(e *cell.Endpoint) bool {
		_, hasPort := e.Port(s.port)
		return hasPort || !s.service
	}
	x.inspect(s.JobName(), func(j *job) {
		if !s.IsTask {
			found, _ = j.sample(most, matches)
		} else if t := j.tasks[s.Index]; t != nil && j.listed().Test(uint(s.Index)) && matches(t.endpoint) {
			found = append(found, t.endpoint)
		}
	})
	return found
}

// findHosts is find, with only one task on each host.
func (x *Index) findHosts(s subject) (found []*cell.Endpoint) {
	if s.IsTask {
		return x.find(s, 1)
	}
	x.inspect(s.JobName(), func(j *job) {
		if found = j.hosts; found != nil {
			return
		}
		var all bool
		seen := map[string]bool{}
		if found, all = j.sample(mostAnswers, func(e *cell.Endpoint) (first bool) {
			first, seen[e.Host] = !seen[e.Host], true
			return first
		}); all {
			j.hosts = found
		}
	})
	return slices.Clone(found)
}

// sample returns up to so many listed tasks that are wanted, from a random one on, and whether that is all of those.
func (j *job) sample(most int, wanted func(*cell.Endpoint) bool) (found []*cell.Endpoint, all bool) {
	tried := 0
	for e := range j.fromRandom() {
		if wanted(e) {
			found = append(found, e)
		}
		if tried++; len(found) == most || tried == mostTried {
			return found, false
		}
	}
	return found, true
}
