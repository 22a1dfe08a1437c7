// Package borgmaster is one master of a cell: its stores, its commit loop, its schedulers and its API.
//
// Three things nest in time. A Master is the process. A replica is its copy of the cell, which it
// loads again only if it has fallen behind the log. A term is a stretch in which that replica leads.
package borgmaster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"borgcell/borgmaster/history"
	"borgcell/borgmaster/packages"
	"borgcell/borgmaster/query"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state/store"
)

// Config says how to run a master. What is left empty is as it was the last time, or the default.
type Config struct {
	Dir               string
	Listen, Advertise string
	Cell              string
	// ForgetAdvertise goes back to the default for Advertise.
	ForgetAdvertise bool
	// Join is a master token, for a new folder. Replace is the address of a dead master whose place this one takes.
	Join, Replace string
	// KeepHeadroom sets some of the disk aside, and turns new work away before the disk is full.
	KeepHeadroom bool
	// Backups is nil for a master that writes none.
	Backups *Backups
	// HistorySize bounds the cell's events while this master leads.
	HistorySize int64
	Logger      *slog.Logger
}

// Master is a running master.
type Master struct {
	log       *slog.Logger
	folder    *folder
	headroom  *headroom
	listeners *listeners
	keyring   *identity.Keyring
	// key is the keyring's, in PEM.
	key      string
	member   *store.Member
	history  *history.Store
	packages *packages.Store
	peers    *peers
	meters   *metrics
	limits   *limits
	replica  atomic.Pointer[replica]
	// queryBudget is shared by all queries.
	queryBudget query.Budget
	// inProcess is how the JSON API and the web UI reach the gRPC one.
	inProcess inProcess
	// joined is set if this start is the first of a master that joins.
	joined bool
	// backupEvery is zero for never.
	backupEvery time.Duration
	// backups is nil for a master that was not made to write any.
	backups atomic.Pointer[api.BackupStanding]
	// briefed is when a leader last reached it, or nil.
	briefed atomic.Pointer[time.Time]
	// cannotReach holds the masters whose port for Raft did not answer the last time.
	cannotReach atomic.Pointer[[]uint64]
	addressBook atomic.Pointer[addressBook]
	// leaving is set once the master is shutting down, and will not lead again.
	leaving atomic.Bool

	alive context.Context
	fail  context.CancelCauseFunc
	// closers run in reverse.
	closers []func() error
}

// Start opens the cell in the folder, founds one there or joins one, and returns once it serves.
func Start(ctx context.Context, config Config) (*Master, error) {
	m := &Master{log: cmp.Or(config.Logger, slog.Default())}
	m.alive, m.fail = context.WithCancelCause(context.Background())
	m.meters = newMetrics(m)
	m.limits = newLimits(m.meters.registry)
	m.cannotReach.Store(new([]uint64))
	stopWatching := context.AfterFunc(ctx, func() { m.fail(context.Cause(ctx)) })
	defer stopWatching()
	err := m.open(config)
	if err == nil {
		err = m.serve()
	}
	if err == nil {
		err = m.awaitService()
	}
	if err == nil {
		err = m.folder.pointAdminAt(m.addresses())
	}
	if err != nil {
		return nil, errors.Join(cmp.Or(context.Cause(m.alive), err), m.Close())
	}
	return m, nil
}

func (m *Master) onClose(closer func()) {
	m.closers = append(m.closers, func() error {
		closer()
		return nil
	})
}

func (m *Master) open(config Config) (err error) {
	if m.folder, err = lockFolder(config.Dir); err != nil {
		return err
	}
	m.closers = append(m.closers, m.folder.lock.Close)
	if err := m.folder.load(config); err != nil {
		return err
	}
	if m.backupEvery, err = m.folder.configureBackups(config.Backups); err != nil {
		return err
	}
	if config.Backups != nil {
		m.backups.Store(&api.BackupStanding{EveryMs: m.backupEvery.Milliseconds(), DueMs: time.Now().Add(m.backupEvery).UnixMilli()})
	}
	if err := m.folder.configureHistory(config.HistorySize); err != nil {
		return err
	}
	if m.headroom = (&headroom{folder: m.folder, log: m.log, kept: config.KeepHeadroom}); config.KeepHeadroom {
		if err := m.headroom.awaitRoom(m.alive); err != nil {
			return err
		}
	}
	if m.listeners, err = listen(m.folder.settings.Listen, m.folder.settings.Advertise); err != nil {
		return err
	}
	m.onClose(m.listeners.close)
	m.folder.settings.Listen = m.listeners.listen
	if err := m.belong(config); err != nil {
		return err
	}
	if err := m.certify(); err != nil {
		return err
	}
	if m.packages, err = packages.Open(m.folder.path(packagesDir)); err != nil {
		return err
	}
	if m.history, err = history.Open(m.folder.path(historyDir)); err != nil {
		return err
	}
	m.closers = append(m.closers, m.history.Close)
	return m.openStore()
}

func (m *Master) openStore() (err error) {
	config := store.Config{
		Dir: m.folder.path(storeDir), CertificateFile: m.folder.path(certificateFile), CAFile: m.folder.path(caFile),
		Address: api.ShiftPort(m.Address(), peerPort), Listener: vouchingListener{store.Impatient{Listener: m.limits.lobby(m.listeners.peer)}, m.keyring.AsMachine()},
	}
	for _, address := range m.folder.settings.Joining {
		config.Others = append(config.Others, api.ShiftPort(address, peerPort))
	}
	if m.member, err = store.Open(m.alive, config); err != nil {
		if config.Others != nil {
			return fmt.Errorf("joining the masters at %v, whose ports for each other are two above those: %w; run the same command, with --join, again", m.folder.settings.Joining, err)
		}
		return err
	}
	m.onClose(m.member.Close)
	m.peers = newPeers(m.keyring, m.member)
	m.onClose(m.peers.close)
	m.joined, m.folder.settings.Joining, m.folder.settings.Started = config.Others != nil, nil, true
	return m.folder.save()
}

// Cell returns the cell's name.
func (m *Master) Cell() string { return m.folder.settings.Cell }

// AdminFile returns the path of the first user's credentials, which only the master that founded the cell has.
func (m *Master) AdminFile() string { return m.folder.path(adminFile) }

// Address returns where others reach the gRPC API.
func (m *Master) Address() string { return m.listeners.advertised }

// HTTPAddress returns where others reach what it serves over HTTP.
func (m *Master) HTTPAddress() string { return api.ShiftPort(m.Address(), httpPort) }

// Wait returns nil when ctx ends, or the reason why the master cannot go on.
func (m *Master) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-m.alive.Done():
		return context.Cause(m.alive)
	}
}

// handOverPatience is twice Raft's own, after which a leader gives up a transfer.
const handOverPatience = 2 * time.Second

// Close stops the master, after handing its leadership to another. Tasks go on running.
func (m *Master) Close() error {
	if m.leaving.Store(true); m.alive.Err() == nil && m.replica.Load() != nil {
		if t := m.replica.Load().term.Load(); t != nil {
			t.handOver("it is shutting down")
		}
	}
	m.fail(nil)
	var err error
	for _, closer := range slices.Backward(m.closers) {
		err = errors.Join(err, closer())
	}
	m.closers = nil
	return err
}
