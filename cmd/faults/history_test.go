//go:build linux

package faults_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
)

// mostEvents is as many as a master lists at once.
const mostEvents = 100_000

// history is the cell's events since its founding, up to the mark that ended the last round.
type history []*api.EventStatus

func (h history) String() string {
	var text strings.Builder
	for _, event := range h {
		text.WriteString(describe(event) + "\n")
	}
	return text.String()
}

func describe(event *api.EventStatus) string {
	return fmt.Sprint(clock(event.Time.AsTime().Local()), " ", event.Kind, " ", event.Subject, " ", event.Machine, " ", event.Message)
}

func markOf(round int) string { return fmt.Sprint("admin/mark-", round) }

// through returns the events up to the submission of a round's mark, or none.
func (h history) through(round int) history {
	mark := markOf(round)
	return h[:slices.IndexFunc(h, func(event *api.EventStatus) bool { return event.Subject == mark })+1]
}

func sameMessages[Messages ~[]Message, Message proto.Message](these, those Messages) bool {
	return slices.EqualFunc(these, those, func(a, b Message) bool { return proto.Equal(a, b) })
}

// checkHistory requires every master to have the same history, which only ever grows, and audits it.
func (r *run) checkHistory() {
	_, err := r.caller(r.admin, 0).submit(r.idleSpec(markOf(r.round)))
	r.must(err)
	listed, _ := r.historyOf(0)
	grown := slices.Concat(r.history, listed[len(listed.through(r.round-1)):])
	for _, event := range grown[len(r.history):] {
		if event.Kind == "evicted" {
			r.count(preemptions, 1)
		} else if event.Kind == "lost" && event.Subject != "" {
			r.count(replacements, 1)
		}
	}
	r.count(events, len(grown)-len(r.history))
	r.history = grown
	for master := range r.masters {
		r.compareHistory(master, "has")
	}
	r.violatedBy(slices.Concat(grown.auditWrites(r.promises.logged), grown.auditPlacements(), grown.auditQuota()), "history", grown.String())
}

// historyOf returns a master's events up to this round's mark, and whether they go back to the founding.
func (r *run) historyOf(master int) (listed history, whole bool) {
	r.await(r.masters[master].name+" lists its events", func() (err error) {
		ctx, cancel := context.WithTimeout(r.ctx, callTimeout)
		defer cancel()
		listed, err = r.admin[master].events(ctx, mostEvents)
		return err
	})
	return listed.through(r.round), len(listed) < mostEvents
}

func (r *run) compareHistory(master int, verb string) {
	listed, whole := r.historyOf(master)
	expected, name := r.history, r.masters[master].name
	if !whole {
		expected = expected[max(0, len(expected)-len(listed)):]
	}
	if len(listed) > 0 && sameMessages(listed, expected) {
		return
	}
	same := 0
	for same < min(len(listed), len(expected)) && proto.Equal(listed[same], expected[same]) {
		same++
	}
	next := func(h history) history { return h[same:min(same+3, len(h))] }
	r.violated("%s %s a history of its own. After %d events it goes on\n%sand not\n%sCompare %s with %s", name, verb, same, next(listed), next(expected),
		r.keep("history-of-"+name, listed.String()), r.keep("history-expected", expected.String()))
}

// checkStored has one master rebuild the cell and its history from what is stored. A write that
// changed the log behind the masters' backs is in nobody's memory, and would show only at some later restart.
func (r *run) checkStored() {
	master := r.round % len(r.masters)
	d := r.masters[master]
	r.note("%s is restarted, to read what is stored", d)
	release := d.stop(syscall.SIGKILL)
	d.process.Kill()        // Waits for its exit.
	if len(r.masters) > 1 { // Only other masters have the events that the log has been trimmed of.
		r.must(os.RemoveAll(d.disk("data/history")))
	}
	r.must(release())
	if r.compareHistory(master, "has read from its log"); !r.t.Failed() {
		r.awaitConvergence()
	}
}

// auditWrites finds each acknowledged write as often as it was made, and each count to follow from the one before.
func (h history) auditWrites(promised map[entry]int) (problems []string) {
	logged, counts := map[entry]int{}, map[string]uint32{}
	for _, event := range h {
		message, _, _ := strings.Cut(event.Message, "; changed ")
		logged[entry{event.Subject, event.Kind, message}]++
		if from, to, ok := scaling(event); ok {
			if before, known := counts[event.Subject]; known && before != from {
				problems = append(problems, fmt.Sprintf("a write was made from stale state, for the count was %d: %s", before, describe(event)))
			}
			counts[event.Subject] = to
		}
	}
	for write, times := range promised {
		if logged[write] != times {
			problems = append(problems, fmt.Sprintf("a write that was acknowledged %d times is in the history %d times: %v", times, logged[write], write))
		}
	}
	return problems
}

func scaling(event *api.EventStatus) (from, to uint32, ok bool) {
	if event.Kind != "scaled" {
		return 0, 0, false
	}
	_, err := fmt.Sscanf(event.Message, "from %d to %d", &from, &to)
	return from, to, err == nil
}

// auditPlacements replays the history, and finds that each placement fitted beside those that had not been told to stop.
func (h history) auditPlacements() (problems []string) {
	machineOf := map[string]string{}
	stopFrom := func(job string, first uint32) {
		maps.DeleteFunc(machineOf, func(task, _ string) bool {
			index, _ := strconv.Atoi(path.Base(task)) // A task's name ends in one.
			return path.Dir(task) == job && uint32(index) >= first
		})
	}
	for _, event := range h {
		switch event.Kind {
		case "placed":
			if machine, placed := machineOf[event.Subject]; placed {
				problems = append(problems, fmt.Sprintf("a task that was still on %s was placed again: %s", machine, describe(event)))
			}
			machineOf[event.Subject] = event.Machine
			var used int64
			for task, machine := range machineOf {
				if machine == event.Machine {
					used += cpuOf(path.Dir(task))
				}
			}
			if used > machineCPUMillis {
				problems = append(problems, fmt.Sprintf("a machine was overcommitted, to %dm of CPU: %s", used, describe(event)))
			}
		case "exited", "killed", "evicted", "lost", "refused":
			delete(machineOf, event.Subject)
		case "scaled":
			_, to, _ := scaling(event)
			stopFrom(event.Subject, to)
		case "down":
			stopFrom(event.Subject, 0)
		}
	}
	return problems
}

// auditQuota counts the frugal user's unfinished jobs, each of one task.
func (h history) auditQuota() (problems []string) {
	unfinished := map[string]bool{}
	for _, event := range h {
		switch {
		case !strings.HasPrefix(event.Subject, frugal+"/"):
		case event.Kind == "succeeded" || event.Kind == "failed":
			delete(unfinished, event.Subject)
		case event.Kind == "submitted":
			if unfinished[event.Subject] = true; len(unfinished) > frugalTasks {
				problems = append(problems, fmt.Sprintf("a quota was overcommitted, by %v: %s", slices.Sorted(maps.Keys(unfinished)), describe(event)))
			}
		}
	}
	return problems
}
