package scenarios

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/schedulers"
	"borgcell/state"
)

func checkNothingSleepsThatFits(w *world) {
	w.schedule()
	for _, job := range w.jobs() {
		for index, ok := job.NextPending(0); ok && job.Spec.Alloc != ""; index, ok = job.NextPending(index + 1) {
			if _, refusal := w.cell.CheckAlloc(job, index); refusal.Cause == state.Fits {
				w.t.Fatalf("the schedulers rest while %s fits in its alloc", job.Name)
			}
		}
		for m := range w.cell.Machines() {
			if !job.Placeable() || job.Spec.Gang || job.Spec.Alloc != "" || job.Spec.Opportunistic {
				break
			} else if !anchorsPermit(w, job, m) {
				continue
			}
			higher := w.cell.Outlasting(job.Class, m)
			_, possible := m.EvictionLevel(&state.Class{Priority: job.Class.Priority}, false)
			evicts := possible && len(higher) < len(w.cell.Occupants(m)) && m.Suits(job.Class) && !job.AtLimitOn(m) && state.NewTrial(job.Class, m, higher).Fits(w.now)
			// A task that needs only what is stopping already may sleep until that has gone, which wakes it.
			evicts = evicts && !state.NewTrial(job.Class, m, w.cell.Occupants(m)).Fits(w.now)
			if evicts || state.Check(job, m, w.now).Cause == state.Fits {
				w.t.Fatalf("the schedulers rest while %s fits on %s", job.Name, m.Name)
			}
		}
		schedulers.Explain(w.cell, job, w.now) // It must have an answer in any state.
	}
}

// With nothing submitted and nothing exiting, a preemption loop would show as evictions that never stop.
func checkEvictionsComeToAnEnd(w *world) {
	for rounds, quiet := 0, 0; quiet < 3; rounds++ {
		from := len(w.feed)
		w.advance(time.Minute)
		w.settle()
		quiet++
		for _, changes := range w.feed[from:] {
			if slices.ContainsFunc(changes.Events, func(event *cell.Event) bool { return event.Kind == "evicted" }) {
				quiet = 0
			}
		}
		if rounds > 60 {
			w.t.Fatalf("evictions go on without end")
		}
	}
}

// quotaCheck recomputes each charge from the definition: every unfinished task counts for the
// larger of what its job now asks and what its placement has. No charge may grow past its quota.
func quotaCheck(w *world) func(*rapid.T) {
	last := map[state.AccountKey]cell.Amount{}
	return func(t *rapid.T) {
		charged := map[state.AccountKey]cell.Amount{}
		for _, job := range w.jobs() {
			for index := range uint32(11) {
				asks := map[state.AccountKey]cell.Amount{}
				ask := func(spec *cell.JobSpec) {
					key := state.AccountKey{Owner: spec.Owner, Band: cell.BandOf(spec.GetPriority())}
					amount := asks[key]
					for d, need := range spec.Resources.Amount() {
						amount[d] = max(amount[d], need)
					}
					if spec.Alloc == "" {
						asks[key] = amount
					}
				}
				if job.Active() && job.HasTask(index) && (job.Spec.Gang || !views.Finished(views.TaskState(job, index))) {
					ask(job.Spec)
				}
				// Of two placements, one that ran beside its successor counts in full, and any other for what it has beyond its slot.
				slot := maps.Clone(asks)
				for key, amount := range slot {
					charged[key] = charged[key].Plus(amount)
				}
				staying, leaving := job.Pair(index)
				for _, p := range []*cell.Placement{staying, leaving} {
					if p == nil {
						continue
					}
					covered := slot
					if p.Surges() {
						covered = nil
					}
					clear(asks)
					maps.Copy(asks, covered)
					ask(w.cell.VersionOf(p).Spec)
					if p.ResizedFrom != nil {
						earlier := proto.CloneOf(w.cell.VersionOf(p).Spec)
						earlier.Resources = p.ResizedFrom
						ask(earlier)
					}
					for key, amount := range asks {
						charged[key] = charged[key].Plus(amount.Minus(covered[key]))
					}
				}
			}
		}
		for _, key := range slices.AppendSeq(w.cell.Accounts(), maps.Keys(charged)) {
			if got := w.cell.Account(key).Charged; got != charged[key] {
				t.Fatalf("%v is charged %v, and owes %v", key, got, charged[key])
			}
			limit, limited := w.cell.Quota(key).GetLimits().Of(cell.CPU)
			if cpu := charged[key][cell.CPU]; cpu > last[key][cell.CPU] && !w.cell.Unlimited(key) && (w.cell.Quota(key) == nil || limited && cpu > limit) {
				t.Fatalf("%v grew to %v under the quota %v", key, charged[key], w.cell.Quota(key))
			}
		}
		last = charged
	}
}

func checkQuotaIsAllGivenBack(w *world) {
	for _, job := range w.jobs() {
		_ = w.do(admin, func(tx *state.Tx) error { return tx.Stop(job.Name) })
	}
	for _, p := range slices.Backward(w.placements()) {
		w.end(p, &cell.Exit{Cause: cell.Exit_STOPPED})
	}
	for _, key := range w.reload().Accounts() {
		if account := w.cell.Account(key); account != (state.Account{}) {
			w.t.Fatalf("with all jobs down, %v has %v", key, account)
		}
	}
}

func checkNoFinishedTaskRanAgain(w *world) {
	replay, succeeded := state.New(), map[string]bool{}
	for _, changes := range w.feed {
		for _, record := range changes.Records {
			replay.Apply(record)
			if p := record.GetPlacement(); p != nil && !record.Deleted && succeeded[fmt.Sprint(p.JobId, p.Version, p.Index)] {
				w.t.Fatalf("task %d of job %d was placed after it had succeeded", p.Index, p.JobId)
			}
		}
		for _, event := range changes.Events {
			if p := event.Ended; p.GetProgress().GetExit().Succeeded() && replay.Job(p.JobId).IsBatch() && !replay.Job(p.JobId).Spec.Gang {
				succeeded[fmt.Sprint(p.JobId, p.Version, p.Index)] = true
			}
		}
	}
}

func checkNoPinnedTaskWasGivenUp(w *world) {
	replay := state.New()
	for _, changes := range w.feed {
		for _, event := range changes.Events {
			if p := event.Ended; p != nil && strings.HasSuffix(p.Progress.Exit.Reason, "was lost") && replay.Job(p.JobId).Spec.AtMostOnce {
				w.t.Fatalf("task %d of %s was given up", p.Index, event.Job)
			}
		}
		for _, record := range changes.Records {
			replay.Apply(record)
		}
	}
}
