package scenarios

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/control"
	"borgcell/borgmaster/outsiders"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/schedulers"
	"borgcell/state"
)

const admin = "admin"

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world has the teams ann and bob, with quotas that limit nothing. It is a committer, a disk and some schedulers, all driven by hand.
type world struct {
	t    failer
	cell *state.Cell
	now  time.Time
	feed []*state.Changes
	// times holds that of each commit in the feed.
	times []time.Time
	// disk holds what etcd would.
	disk    map[string][]byte
	workers []*worker
	// unverified spares a long run with large jobs the check after each command.
	unverified bool
	// checkedID is the last id given out before the proposal that is being checked.
	checkedID uint64
	// backup is a copy of the disk, and lost the world that went on after it.
	backup map[string][]byte
	lost   *world
	// backedUp is zero where the backup is taken to be as new as the restore.
	backedUp time.Time
	// overgrown holds the indexes of the tasks that use too much to be resized.
	overgrown map[uint32]bool
	market    *outsiders.Market
	// told is how much of the feed a story has listed the events of.
	told int
}

// worker is a scheduler that sees the feed, and is heard, only when the test says so.
type worker struct {
	*schedulers.Scheduler
	seen     int
	proposal state.Proposal
}

func newWorld(t failer, policies ...schedulers.Policy) *world {
	w := &world{t: t, cell: state.New(), market: &outsiders.Market{}, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), disk: map[string][]byte{}}
	for i, policy := range policies {
		w.workers = append(w.workers, &worker{Scheduler: schedulers.New(policy, state.New(), uint64(i))})
	}
	w.must(func(tx *state.Tx) { tx.Found("local", identity.Identity{Name: admin, KeyID: "key"}) })
	for _, name := range []string{"ann", "bob"} {
		w.must(func(tx *state.Tx) {
			_ = tx.SetTeam(&api.SetTeamRequest{Name: name})
			for _, band := range []string{"batch", "production"} {
				_, _ = tx.SetQuota(&api.SetQuotaRequest{Owner: name, Band: band})
			}
		})
	}
	return w
}

func (w *world) do(actor string, command func(*state.Tx) error) error {
	w.t.Helper()
	tx := w.cell.Begin(w.now)
	err := tx.Run(actor, command)
	changes := tx.Commit()
	if err != nil && !changes.Empty() {
		w.t.Fatalf("a command failed with %v, and left %v", err, changes)
	}
	for _, record := range changes.Records {
		if delete(w.disk, record.Key()); !record.Deleted && !record.Soft() {
			w.disk[record.Key()], _ = proto.Marshal(record)
		}
	}
	w.feed, w.times = append(w.feed, changes), append(w.times, w.now)
	if w.unverified {
		return err
	}
	w.checkEvents(changes.Events)
	w.examine(admin) // It must cope with any state.
	if err := w.cell.Verify(); err != nil {
		w.t.Fatalf("%v", err)
	}
	return err
}

func (w *world) must(command func(*state.Tx)) {
	w.t.Helper()
	_ = w.do("", func(tx *state.Tx) error {
		command(tx)
		return nil
	})
}

func (w *world) reload() *state.Cell {
	loaded := state.New()
	for _, key := range slices.Sorted(maps.Keys(w.disk)) {
		record := &state.Record{}
		if err := proto.Unmarshal(w.disk[key], record); err != nil {
			w.t.Fatalf("%v", err)
		}
		loaded.Apply(record)
	}
	return loaded
}

func (w *world) submit(actor string, request *api.SubmitRequest) (changes []*api.JobChange, err error) {
	for i, spec := range request.File.Jobs {
		request.File.Jobs[i] = spec.WithDefaults(actor)
		if err := request.File.Jobs[i].Cron.PinZone(); err != nil {
			return nil, err
		}
	}
	err = w.do(actor, func(tx *state.Tx) (err error) {
		changes, err = tx.Submit(request)
		return err
	})
	return changes, err
}

// plan has a worker catch up and think. Its claims wait for offer, however stale they get.
func (w *world) plan(worker *worker) {
	if !worker.proposal.Empty() {
		return
	}
	for ; worker.seen < len(w.feed); worker.seen++ {
		worker.Observe(w.feed[worker.seen])
	}
	if worker.proposal = worker.Plan(w.now); worker.Missteps > 0 {
		w.t.Fatalf("a scheduler chose what the cell refuses")
	}
}

func (w *world) offer(worker *worker) {
	var outcome state.Outcome
	w.checkedID = w.cell.Meta().LastId
	uncontested := worker.seen == len(w.feed)
	w.must(func(tx *state.Tx) { outcome = tx.Accept(worker.proposal) })
	if uncontested && outcome.Conflicts > 0 {
		w.t.Fatalf("the cell refuses part of a proposal that nothing contests: %+v", worker.proposal)
	}
	for _, event := range w.feed[len(w.feed)-1].Events {
		if event.Kind == "placed" {
			w.checkFits(w.cell.JobNamed(event.Job), w.cell.Machine(event.Machine))
		}
	}
	if outcome.Conflicts > 0 {
		worker.Conflicted(worker.proposal)
	}
	worker.proposal = state.Proposal{}
}

// checkFits adds up, without the cell's help, what is on a machine that has just taken a task.
func (w *world) checkFits(job *state.Job, m *state.Machine) {
	var staying, prod cell.Amount
	for _, p := range m.Placements {
		if !p.Stopping() && p.AllocId == 0 && !p.Opportunistic() {
			spec := w.cell.VersionOf(p).Spec
			if staying = staying.Plus(spec.Resources.Amount()); cell.IsProd(spec.GetPriority()) {
				prod = prod.Plus(spec.Resources.Amount())
			}
		}
	}
	for p := range job.Placements() {
		if p.Id > w.checkedID && p.Machine == m.Name && p.AllocId == 0 && slices.ContainsFunc(p.Gpus, func(device uint32) bool { return int(device) >= len(m.GPUs) }) {
			w.t.Fatalf("%s has a GPU that %s lacks", job.Name, m.Name)
		}
	}
	for d, used := range staying[:cell.GPU] { // Verify checks GPUs, by device.
		capacity := m.Info.Capacity.Amount()[d]
		over := used > capacity+m.Reclaimed()[d] || cell.IsProd(job.Spec.GetPriority()) && prod[d] > capacity
		if over && job.Spec.Alloc == "" && job.Spec.Resources.Amount()[d] > 0 {
			w.t.Fatalf("%s overcommits %s: %v of %v", job.Name, m.Name, staying, m.Capacity)
		}
	}
	if limit := job.Spec.MaxPerMachine; limit > 0 && job.CountOn(m) > limit {
		w.t.Fatalf("%s has %d tasks on %s", job.Name, job.CountOn(m), m.Name)
	}
}

// schedule goes on until no worker has anything to claim.
func (w *world) schedule() {
	for rounds, idle := 0, 0; idle < len(w.workers); rounds++ {
		worker := w.workers[rounds%len(w.workers)]
		if w.plan(worker); worker.proposal.Empty() {
			idle++
		} else {
			idle = 0
			w.offer(worker)
		}
		if rounds > 10_000 {
			w.t.Fatalf("the schedulers never come to rest")
		}
	}
}

func (w *world) advance(by time.Duration) {
	w.now = w.now.Add(by)
	w.keepingBudgets(control.Step)
}

func (w *world) jobs() []*state.Job {
	return slices.SortedFunc(w.cell.Jobs(), func(a, b *state.Job) int { return int(a.Id) - int(b.Id) })
}

func (w *world) placements() []*cell.Placement {
	var all []*cell.Placement
	for _, job := range w.jobs() {
		all = append(all, job.PlacementsByIndex()...)
	}
	return all
}

func (w *world) report(p *cell.Placement, progress *cell.Progress) {
	w.must(func(tx *state.Tx) { tx.Report(tx.Machine(p.Machine), p.Id, progress) })
}

func (w *world) start(p *cell.Placement) {
	restarts := p.Progress.GetRestarts()
	if p.Progress.GetPhase() == cell.Progress_BACKOFF {
		restarts++
	}
	w.report(p, &cell.Progress{Phase: cell.Progress_RUNNING, Restarts: restarts, StartedMs: w.now.UnixMilli(), QuickExits: p.Progress.GetQuickExits(), ResizedTo: p.Progress.GetResizedTo()})
}

func (w *world) end(p *cell.Placement, exit *cell.Exit) {
	w.report(p, &cell.Progress{Phase: cell.Progress_ENDED, Restarts: p.Progress.GetRestarts(), StartedMs: p.Progress.GetStartedMs(), Exit: exit})
}

// crash reports an exit after which the borglet restarts the task in place.
func (w *world) crash(p *cell.Placement, exit *cell.Exit) {
	progress := &cell.Progress{Phase: cell.Progress_BACKOFF, Restarts: p.Progress.GetRestarts(), QuickExits: p.Progress.GetQuickExits() + 1, Exit: exit}
	if p.Progress.GetPhase() == cell.Progress_BACKOFF {
		progress.Restarts++
	}
	w.report(p, progress)
}

// obey has the borglets start and stop what they were told to, and reports whether there was any.
func (w *world) obey() bool {
	acted := false
	for _, p := range slices.Backward(w.placements()) {
		switch {
		case w.cell.Machine(p.Machine).Unreachable || w.cell.Machine(p.Machine).Survey != cell.Machine_SURVEYED:
		case p.Stopping():
			acted = true
			w.end(p, &cell.Exit{Cause: cell.Exit_STOPPED})
		case w.confirmResize(p):
			acted = true
		case p.Progress == nil && !p.Gated && !p.Opportunistic():
			acted = true
			w.start(p)
		}
	}
	w.must(func(tx *state.Tx) {
		tx.OpenGates()
		acted = acted || tx.Size() > 0
	})
	return w.tendBacklogs() || acted
}

// settle runs schedulers and borglets until nothing more happens.
func (w *world) settle() {
	for rounds := 0; rounds == 0 || w.obey(); rounds++ {
		if w.schedule(); rounds > 1000 {
			w.t.Fatalf("tasks are started and stopped without end")
		}
	}
}
