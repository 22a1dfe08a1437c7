package scenarios

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

// queueing runs the commands of stories about opportunistic tasks.
func (s *step) queueing() {
	switch s.data.Cmd {
	case "succeed": // The tasks that are running succeed now.
		for _, word := range s.words {
			name := s.name(word)
			for _, p := range s.cell.JobNamed(name.JobName()).PlacementsByIndex() {
				if p.Serving() && (!name.IsTask || name.Index == p.Index) {
					s.end(p, &cell.Exit{Code: new(int32(0)), AtMs: s.now.UnixMilli()})
				}
			}
		}
	case "start":
		name := s.name(s.words[0])
		s.start(s.cell.JobNamed(name.JobName()).Placement(name.Index))
	case "queues":
		s.settle()
		for m := range s.cell.Machines() {
			running, queued := map[string]int{}, map[string]int{}
			for _, task := range s.cell.Backlog(m) {
				if task.Queued() {
					queued[task.Spec.Name]++
				} else {
					running[task.Spec.Name]++
				}
			}
			s.say("%s", strings.ReplaceAll(fmt.Sprintf("%s runs %v, queues %v", m.Name, running, queued), "map", ""))
		}
	}
}

// tendBacklogs has the borglets evict, return and start opportunistic tasks in order, and reports whether there was any.
func (w *world) tendBacklogs() (acted bool) {
	for m := range w.cell.Machines() {
		if m.Unreachable || m.Survey != cell.Machine_SURVEYED {
			continue
		}
		free := m.Spare()
		for _, queued := range []bool{false, true} {
			for _, task := range w.cell.Backlog(m) {
				switch fits := task.Demand.FitsIn(free); {
				case task.Queued() != queued, task.Stopping():
				case queued && task.Recalled():
					acted = true
					w.end(task.Placement, &cell.Exit{Cause: cell.Exit_RETURNED, Reason: "returned, since " + task.Ticket.Recall})
				case fits:
					if free = free.Minus(task.Demand); queued {
						acted = true
						w.start(task.Placement)
					}
				case !queued:
					acted = true
					w.end(task.Placement, &cell.Exit{Cause: cell.Exit_EVICTED, Reason: "evicted", AtMs: w.now.UnixMilli()})
				}
			}
		}
	}
	return acted
}

func opportunisticActions(w *world) map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"up opportunistic": func(t *rapid.T) {
			spec := &cell.JobSpec{
				Kind: cell.JobSpec_BATCH, Opportunistic: true, Owner: anyOwner.Draw(t, "owner"), Name: rapid.SampledFrom([]string{"a", "o", "p"}).Draw(t, "name"), Shell: "true",
				Replicas: new(rapid.Uint32Range(1, 10).Draw(t, "replicas")), AtMostOnce: rapid.Bool().Draw(t, "at_most_once"),
				Resources:   &cell.Resources{CpuMillis: 1000 * rapid.Int64Range(1, 3).Draw(t, "cpu"), RamBytes: cell.GiB},
				Constraints: rapid.SampledFrom([][]string{nil, nil, {`attrs.zone == "a"`}}).Draw(t, "constraints"),
			}
			_, _ = w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}, AllowDisruption: true, Replace: true})
		},
	}
}

// checkNoRoomIsWasted holds once the schedulers rest: no task is pending that a machine with nothing in its backlog could start.
func checkNoRoomIsWasted(w *world) {
	for _, job := range w.jobs() {
		if !job.Spec.Opportunistic || !job.Placeable() {
			continue
		}
		for m := range w.cell.Machines() {
			if m.BacklogSize() == 0 && state.Check(job, m, w.now).Cause == state.Fits {
				w.t.Fatalf("%s is pending while the queue of %s is empty", job.Name, m.Name)
			}
		}
	}
}

// All that holds of other work goes on holding, since the checks of it do not count opportunistic tasks.
func TestOpportunisticTasksKeepTheCellSound(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, schedulers.Service, schedulers.Batch, schedulers.Batch)
		actions := racingActions(w)
		maps.Copy(actions, maintenanceActions(w))
		maps.Copy(actions, opportunisticActions(w))
		for _, name := range []string{"machine", "machine", "up opportunistic", "race", "obey", "up"} {
			actions[name](t)
		}
		actions[""] = quotaCheck(w)
		t.Repeat(actions)
		if !w.reload().Equal(w.cell) {
			t.Fatal("the reloaded cell differs from the live one")
		}
		checkEvictionsComeToAnEnd(w)
		checkNothingSleepsThatFits(w)
		checkNoRoomIsWasted(w)
		checkDrainsEnd(w)
		checkNoFinishedTaskRanAgain(w)
		checkNoPinnedTaskWasGivenUp(w)
		checkQuotaIsAllGivenBack(w)
	})
}
