package scenarios

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"borgcell/borgmaster/outsiders"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/schedulers/protocol"
	"borgcell/state"
)

func (w *world) claim(scheduler string, claims []*protocol.Claim) (verdicts protocol.Verdicts) {
	w.checkedID = w.cell.Meta().LastId
	w.must(func(tx *state.Tx) {
		for len(claims) > 0 {
			claims = verdicts.Grant(tx, scheduler, claims)
		}
	})
	for _, event := range w.feed[len(w.feed)-1].Events {
		if event.Kind != "placed" {
			continue
		}
		job := w.cell.JobNamed(event.Job)
		if w.checkFits(job, w.cell.Machine(event.Machine)); job.Spec.Scheduler != scheduler {
			w.t.Fatalf("%s placed a task of %s", scheduler, job.Name)
		}
	}
	return verdicts
}

func (w *world) removeTasks(actor, job string, indexes []uint32) error {
	return w.do(actor, func(tx *state.Tx) error {
		_, err := tx.RemoveTasks(job, indexes)
		return err
	})
}

func (s *step) outside() error {
	var claims []*protocol.Claim
	switch s.data.Cmd {
	case "remove":
		var indexes []uint32
		for text := range strings.SplitSeq(s.options["tasks"], ",") {
			indexes = append(indexes, uint32(option(s, "", text, strconv.Atoi)))
		}
		return s.removeTasks(s.actor(), s.name(s.words[0]).JobName(), indexes)
	case "indexes":
		job := s.cell.JobNamed(s.name(s.words[0]).JobName())
		for index := range job.Replicas {
			if taskState := views.TaskState(job, index); taskState != "" {
				s.say("%d %s", index, taskState)
			}
		}
	case "claim":
		for line := range strings.Lines(s.data.Input) {
			claims = append(claims, s.readClaim(strings.Fields(line)))
		}
	case "offers":
		s.market.Decline(s.cell, s.words[0], strings.Split(s.options["decline"], ","), s.now.Add(5*time.Second))
		for _, offer := range s.market.Offers(s.cell, s.words[0], s.now) {
			tasks := map[string]int{}
			for _, claim := range offer.Claims {
				tasks[claim.Job]++
			}
			if s.say("%s: %s, for %v", offer.Machine, offer.Resources.Amount(), tasks); slices.Contains(s.words, "accept") {
				claims = append(claims, offer.Claims...)
			}
		}
		slices.SortStableFunc(claims, func(a, b *protocol.Claim) int { return strings.Compare(a.Job, b.Job) })
	}
	if claims != nil {
		verdicts := s.claim(s.words[0], claims)
		s.say("%d granted, %d evicted", verdicts.Placed, verdicts.Evicted)
		for _, refusal := range verdicts.Refusals {
			s.say("%s", refusal.Text())
		}
	}
	return nil
}

// readClaim reads TASK MACHINE [version=N] [VICTIM]...
func (s *step) readClaim(words []string) *protocol.Claim {
	task := s.name(words[0])
	claim := &protocol.Claim{Job: task.JobName(), Index: task.Index, Machine: words[1]}
	for _, word := range words[2:] {
		if version, ok := strings.CutPrefix(word, "version="); ok {
			claim.Version = uint32(option(s, "", version, strconv.Atoi))
		} else {
			victim := s.name(word)
			claim.Victims = append(claim.Victims, s.cell.JobNamed(victim.JobName()).Placement(victim.Index).Id)
		}
	}
	return claim
}

var anyScheduler = rapid.SampledFrom([]string{"ants", "bees"})

func anyClaim(t *rapid.T, w *world) *protocol.Claim {
	claim := &protocol.Claim{Job: anyFullName(t), Index: rapid.Uint32Range(0, 8).Draw(t, "index"), Machine: anyMachineName.Draw(t, "machine")}
	if jobs := w.cell.JobsOfScheduler(anyScheduler.Draw(t, "of")); len(jobs) > 0 {
		claim.Job = rapid.SampledFrom(jobs).Draw(t, "job").Name
	}
	for _, p := range w.placements() {
		if p.Machine == claim.Machine && rapid.Bool().Draw(t, "victim") {
			claim.Victims = append(claim.Victims, p.Id)
		}
	}
	return claim
}

func outsideActions(w *world) map[string]func(*rapid.T) {
	actions := racingActions(w)
	actions["up outside"] = func(t *rapid.T) {
		spec := anySpec(t)
		if spec.Scheduler = anyScheduler.Draw(t, "scheduler"); spec.Alloc == "" && !spec.EveryMachine {
			_, _ = w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}, AllowDisruption: true, Replace: true})
		}
	}
	actions["claim blindly"] = func(t *rapid.T) {
		claims := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) *protocol.Claim { return anyClaim(t, w) }), 1, 6).Draw(t, "claims")
		verdicts := w.claim(anyScheduler.Draw(t, "scheduler"), claims)
		if verdicts.Placed+len(verdicts.Refusals) != len(claims) || slices.ContainsFunc(verdicts.Refusals, func(r *protocol.Refusal) bool { return r.Cause == "" || r.Reason == "" }) {
			t.Fatalf("of %d claims, %d were granted, and the refusals are %v", len(claims), verdicts.Placed, verdicts.Refusals)
		}
	}
	actions["take offers"] = func(t *rapid.T) {
		name := anyScheduler.Draw(t, "framework")
		var claims []*protocol.Claim
		for _, offer := range w.market.Offers(w.cell, name, w.now) {
			claims = append(claims, offer.Claims...)
		}
		slices.SortStableFunc(claims, func(a, b *protocol.Claim) int { return strings.Compare(a.Job, b.Job) })
		for _, refusal := range w.claim(name, claims).Refusals {
			if slices.Contains([]string{"cpu", "ram", "constraint", "pool", "quota", "not_pending"}, refusal.Cause) {
				t.Fatalf("a fresh offer was refused: %s", refusal.Text())
			}
		}
	}
	actions["remove"] = func(t *rapid.T) {
		if placements := w.placements(); len(placements) > 0 {
			p := rapid.SampledFrom(placements).Draw(t, "task")
			_ = w.removeTasks(admin, w.cell.Job(p.JobId).Name, append(rapid.SliceOfN(rapid.Uint32Range(0, 4), 0, 1).Draw(t, "others"), p.Index))
		}
	}
	return actions
}

// checkMirrorAgrees builds the copy that an outside scheduler would have, and holds it to the real cell's every answer.
func checkMirrorAgrees(w *world) {
	mirror := state.New()
	for _, changes := range w.feed {
		for _, record := range changes.Records {
			if record = outsiders.Visible(record); record != nil {
				mirror.Apply(record)
			}
		}
	}
	for _, job := range w.jobs() {
		seen := mirror.Job(job.Id)
		if seen.Pending() != job.Pending() || seen.Placeable() != job.Placeable() {
			w.t.Fatalf("%s has %d tasks pending, and a scheduler sees %d", job.Name, job.Pending(), seen.Pending())
		}
		for m := range w.cell.Machines() {
			if job.Active() && state.Check(job, m, w.now).Cause != state.Check(seen, mirror.Machine(m.Name), w.now).Cause {
				w.t.Fatalf("a scheduler is misled on whether %s fits on %s", job.Name, m.Name)
			}
		}
	}
}

func TestOutsideSchedulersThatClaimAnythingKeepTheCellSound(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, schedulers.Service, schedulers.Service, schedulers.Service, schedulers.Batch, schedulers.Batch, schedulers.Batch)
		actions := outsideActions(w)
		for _, name := range []string{"machine", "machine", "machine", "up", "up outside", "up outside", "race"} {
			actions[name](t)
		}
		actions[""] = quotaCheck(w)
		for range 3 {
			t.Repeat(actions)
			checkMirrorAgrees(w)
		}
		if !w.reload().Equal(w.cell) {
			t.Fatal("the reloaded cell differs from the live one")
		}
		checkNoFinishedTaskRanAgain(w)
		checkQuotaIsAllGivenBack(w)
	})
}
