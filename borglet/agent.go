package borglet

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"borgcell/borglet/internal/mailbox"
	"borgcell/borglet/isolate"
	"borgcell/borglet/keeper"
	"borgcell/borglet/poll"
	"borgcell/borglet/reclaim"
	"borgcell/cell"
	"borgcell/cell/api"
)

// Pauses before a keeper is replaced, and before that is tried again.
const (
	keeperRestartDelay = 20 * time.Millisecond
	keeperRetryDelay   = time.Second
)

var errClosed = errors.New("the borglet is closing")

// agent owns the machine's placements. Other goroutines reach it through do and ask.
type agent struct {
	log      *slog.Logger
	folder   *folder
	board    *poll.Board
	preparer *preparer
	// tree is nil on a machine without cgroups.
	tree      *isolate.Tree
	walks     *semaphore.Weighted
	diskGuard *diskGuard
	// closing is set once the machine is being shut down, for those outside the loop.
	closing atomic.Bool
	// stocktaking keeps an older list of the volumes from overtaking a newer.
	stocktaking sync.Mutex

	inbox    *mailbox.Box[func()]
	lifetime context.Context
	end      context.CancelFunc
	helpers  sync.WaitGroup
	loopDone chan struct{}

	// The rest belongs to the loop.
	store    *store
	keeper   *keeper.Conn
	position *api.Position
	// tasks holds every placement whose end is not yet confirmed.
	tasks    map[uint64]*task
	tenants  tenants
	guests   map[keeper.Key]*guest
	versions map[versionKey]*version
	resizes  map[*task]*resize
	room     room
	retained retention
	sampler  sampler
	lending  lending
	defence  defence
	// shutdown is set once the machine is being shut down.
	shutdown *shutdown
	// reports and effects are held back until the turn's changes are stored.
	reports []*api.Report
	effects []func()
}

// version is a Launch, stored once for all the tasks that use it.
type version struct {
	*api.Launch
	users int
}

func startAgent(h host, info *cell.MachineInfo, f *folder, masters api.EnrolmentClient, log *slog.Logger) (*agent, error) {
	boot, err := keeper.BootID()
	if err != nil {
		return nil, err
	}
	a := &agent{
		log:       log,
		folder:    f,
		board:     poll.NewBoard(info),
		inbox:     mailbox.New[func()](),
		loopDone:  make(chan struct{}),
		tasks:     map[uint64]*task{},
		tenants:   tenants{},
		guests:    map[keeper.Key]*guest{},
		versions:  map[versionKey]*version{},
		resizes:   map[*task]*resize{},
		room:      room{machine: cell.MachineSpace(info.Capacity.Amount()), ports: map[uint32]*task{}, holders: map[*task]struct{}{}},
		retained:  retention{keep: time.Duration(info.KeepFinishedMs) * time.Millisecond, due: make(chan struct{}, 1)},
		tree:      h.tree,
		diskGuard: h.diskGuard,
		walks:     semaphore.NewWeighted(parallelWalks),
		sampler:   sampler{interval: min(max(h.reclaimAfter/4, leastSampleInterval), sampleInterval)},
		lending:   lending{estimator: reclaim.New(reclaim.Config{Window: h.reclaimAfter}), unheard: map[*task]struct{}{}},
		defence:   defence{host: h.whole, lifted: -1},
	}
	var found *snapshot
	if a.store, found, err = openStore(f.path(storeDir), log); err != nil {
		return nil, err
	}
	a.preparer, err = newPreparer(h, f, masters, found.boot, boot)
	if err == nil {
		a.keeper, err = keeper.Connect(f.Folders, h.site, a.tree)
	}
	if err != nil {
		return nil, errors.Join(err, a.store.close())
	}
	if a.keeper.Outdated != "" {
		log.Warn("the keeper goes on with its old binary", "error", a.keeper.Outdated)
	} else if a.keeper.Upgraded {
		log.Info("the keeper now runs this borglet's binary")
	}
	a.admitNoResolver()
	a.lifetime, a.end = context.WithCancel(context.Background())
	a.restore(found, boot)
	if a.tree != nil {
		a.defend()
	}
	a.endTurn()
	first := a.keeper
	go a.loop()
	a.helpers.Go(func() { a.listenToKeeper(first) })
	a.helpers.Go(a.runJanitor)
	a.helpers.Go(a.runDiskGuard)
	a.helpers.Go(a.runSampler)
	return a, nil
}

func (a *agent) loop() {
	defer close(a.loopDone)
	for events := a.inbox.Take(); events != nil; events = a.inbox.Take() {
		for _, event := range events {
			event()
		}
		a.endTurn()
	}
}

// endTurn is the group commit: at most one fsync, however many orders and exits the turn took in.
func (a *agent) endTurn() {
	a.tendResizes()
	usage := a.reviseLending()
	a.admit()
	a.tendBacklog()
	a.store.commit()
	if usage != nil { // First, so that no master sees a lender gone and its loan still there.
		a.board.SetUsage(usage)
	}
	a.board.Post(a.reports...)
	for _, effect := range a.effects {
		effect()
	}
	a.reports, a.effects = nil, nil
	a.shutdown.check(a)
}

// do runs event on the loop, and reports false if the loop has ended.
func (a *agent) do(event func()) bool { return a.inbox.Put(event) }

// ask runs event on the loop, and waits until what it changed is stored.
func (a *agent) ask(event func()) error {
	done := make(chan struct{})
	if !a.do(func() {
		event()
		a.afterCommit(func() { close(done) })
	}) {
		return errClosed
	}
	<-done
	return nil
}

func (a *agent) afterCommit(effect func()) { a.effects = append(a.effects, effect) }

// listenToKeeper passes on the keeper's events, and replaces a keeper that dies.
func (a *agent) listenToKeeper(connection *keeper.Conn) {
	for connection != nil {
		stop := context.AfterFunc(a.lifetime, connection.Close)
		for {
			event, err := connection.Receive()
			if err != nil {
				break
			}
			a.do(func() { a.hear(event) })
		}
		stop()
		connection.Close()
		connection = a.reconnect()
	}
}

// reconnect returns nil once the agent is closing.
func (a *agent) reconnect() *keeper.Conn {
	for delay := keeperRestartDelay; sleep(a.lifetime, delay); delay = keeperRetryDelay {
		a.log.Warn("the keeper is gone: starting another, which adopts the tasks")
		connection, err := keeper.Connect(a.folder.Folders, a.preparer.host.site, a.tree)
		if err == nil {
			a.do(func() {
				a.keeper = connection
				a.forgetGuests()
				a.queryLaunched()
			})
			return connection
		}
		a.log.Error("could not start a keeper", "error", err)
	}
	return nil
}

// stop ends the loop and hangs up on the keeper. Afterwards nothing else touches the agent.
func (a *agent) stop() {
	a.end()
	a.inbox.Close()
	<-a.loopDone
	a.helpers.Wait()
}

func (a *agent) close() error {
	a.stop()
	for _, t := range a.tasks {
		t.dropLaunch()
	}
	if a.defence.timer != nil { // The keeper takes over the defence.
		a.defence.timer.Stop()
	}
	a.saveHistory()
	a.store.commit()
	return a.store.close()
}
