// Package borgmaster is one master of a cell: its stores, its commit loop, its schedulers and its API.
package borgmaster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"borgcell/borgmaster/history"
	"borgcell/borgmaster/packages"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state/store"
)

// Config says how to run a master. What is left empty is as it was the last time, or the default.
type Config struct {
	Dir               string
	Listen, Advertise string
	Cell              string
	Logger            *slog.Logger
}

// Master is a running master.
type Master struct {
	log       *slog.Logger
	folder    *folder
	listeners *listeners
	keyring   *identity.Keyring
	member    *store.Member
	history   *history.Store
	packages  *packages.Store
	meters    *metrics
	// term is nil between terms.
	term atomic.Pointer[term]

	alive context.Context
	fail  context.CancelCauseFunc
	// closers run in reverse.
	closers []func() error
}

// Start opens the cell in the folder, or founds one there, and returns once it serves.
func Start(ctx context.Context, config Config) (*Master, error) {
	m := &Master{log: cmp.Or(config.Logger, slog.Default())}
	m.alive, m.fail = context.WithCancelCause(context.Background())
	m.meters = newMetrics(m)
	stopWatching := context.AfterFunc(ctx, func() { m.fail(context.Cause(ctx)) })
	defer stopWatching()
	err := m.open(config)
	if err == nil {
		err = m.serve()
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Master) open(config Config) (err error) {
	if m.folder, err = openFolder(config); err != nil {
		return err
	}
	m.closers = append(m.closers, m.folder.lock.Close)
	if m.listeners, err = listen(m.folder.settings.Listen, m.folder.settings.Advertise); err != nil {
		return err
	}
	m.closers = append(m.closers, func() error {
		_ = m.listeners.close() // The servers have closed them, if they came to run.
		return nil
	})
	m.folder.settings.Listen = m.listeners.listen
	if err := m.folder.save(m.Address()); err != nil {
		return err
	}
	own, err := m.folder.authority.Issue(identity.Master, "borgmaster", m.listeners.host, "localhost", "127.0.0.1", "::1")
	if err != nil {
		return err
	}
	if m.keyring, err = own.Keyring(); err != nil {
		return err
	}
	if m.packages, err = packages.Open(m.folder.path("packages")); err != nil {
		return err
	}
	if m.history, err = history.Open(m.folder.path("history")); err != nil {
		return err
	}
	m.closers = append(m.closers, m.history.Close)
	if m.member, err = store.Open(m.alive, m.folder.path("etcd")); err != nil {
		return err
	}
	m.closers = append(m.closers, func() error {
		m.member.Close()
		return nil
	})
	return nil
}

func (m *Master) serve() error {
	first, err := m.beginTerm(m.alive)
	if err != nil {
		return err
	}
	m.term.Store(first)

	grpcServer := api.NewServer(m.keyring.AsMaster(), grpc.UnaryInterceptor(m.guardUnary), grpc.StreamInterceptor(m.guardStream))
	api.RegisterMasterServer(grpcServer, userAPI{})
	api.RegisterEnrolmentServer(grpcServer, machineAPI{})
	httpServer := m.newHTTPServer()

	var running sync.WaitGroup
	running.Go(func() { m.lead(m.alive, first) })
	running.Go(func() { m.fail(grpcServer.Serve(m.listeners.grpc)) })
	running.Go(func() { m.fail(httpServer.ServeTLS(m.listeners.http, "", "")) })
	m.closers = append(m.closers, func() error {
		grpcServer.Stop()
		err := httpServer.Close()
		running.Wait()
		return err
	})
	return nil
}

// Cell returns the cell's name.
func (m *Master) Cell() string { return m.folder.settings.Cell }

// AdminFile returns the path of the first user's credentials.
func (m *Master) AdminFile() string { return m.folder.path(adminFile) }

// Address returns where others reach the gRPC API.
func (m *Master) Address() string {
	return net.JoinHostPort(m.listeners.host, strconv.Itoa(m.listeners.port))
}

// HTTPAddress returns where others reach /metrics and /healthz.
func (m *Master) HTTPAddress() string {
	return net.JoinHostPort(m.listeners.host, strconv.Itoa(m.listeners.port+1))
}

// Wait returns nil when ctx ends, or the reason why the master cannot go on.
func (m *Master) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-m.alive.Done():
		return context.Cause(m.alive)
	}
}

// Close stops the master. Tasks go on running.
func (m *Master) Close() error {
	m.fail(nil)
	var err error
	for _, closer := range slices.Backward(m.closers) {
		err = errors.Join(err, closer())
	}
	m.closers = nil
	return err
}
