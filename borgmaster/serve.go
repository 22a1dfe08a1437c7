package borgmaster

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"borgcell/cell/api"
	"borgcell/schedulers/protocol"
)

// warmHandlers is how many goroutines are kept for calls, which spares those the growing of a new stack.
const warmHandlers = 64

func (m *Master) serve() error {
	first, err := m.loadReplica()
	if err != nil {
		return err
	}
	if err := m.openInProcess(); err != nil {
		return err
	}
	grpcServer := m.limited(api.NewServer(nil, m.inProcess.credentials(m.keyring.AsMaster()),
		grpc.ChainUnaryInterceptor(m.meters.countUnary, m.identifyUnary, m.routeUnary),
		grpc.ChainStreamInterceptor(m.meters.countStream, m.limitStream, m.identifyStream, m.guardStream),
		grpc.StaticStreamWindowSize(api.Window), grpc.StaticConnWindowSize(api.Window), grpc.NumStreamWorkers(warmHandlers), grpc.MaxHeaderListSize(maxHeaderSize)))
	api.RegisterMasterServer(grpcServer, userAPI{})
	api.RegisterEnrolmentServer(grpcServer, machineAPI{})
	api.RegisterReplicaServer(grpcServer, replicaAPI{})
	api.RegisterRecoveryServer(grpcServer, recoveryAPI{})
	protocol.RegisterSchedulingServer(grpcServer, schedulingAPI{})
	grpc_health_v1.RegisterHealthServer(grpcServer, healthCheckAPI{master: m})
	reflection.Register(grpcServer)
	httpServer := m.newHTTPServer()

	var running sync.WaitGroup
	running.Go(func() { m.fail(m.replicate(first)) })
	running.Go(func() { m.fail(m.followRoster()) })
	running.Go(m.keepCertificates)
	running.Go(m.checkPorts)
	running.Go(func() { m.fail(m.serveNames()) })
	running.Go(func() { m.headroom.watch(m.alive) })
	running.Go(func() { m.fail(grpcServer.Serve(m.limits.lobby(m.listeners.grpc))) })
	running.Go(func() { m.fail(grpcServer.Serve(m.inProcess.listener)) })
	running.Go(func() { m.fail(httpServer.ServeTLS(m.limits.lobby(m.listeners.http), "", "")) })
	m.closers = append(m.closers, func() error {
		grpcServer.Stop()
		err := httpServer.Close()
		running.Wait()
		return err
	})
	return nil
}

// awaitService returns once the master answers calls. One of several cannot before a majority has started, and does not wait for that.
func (m *Master) awaitService() error {
	if err := m.awaitVote(); err != nil {
		return err
	}
	for {
		r := m.replica.Load()
		err := r.barrier(m.alive)
		switch alone := m.member.Roster().Alone(); {
		case m.alive.Err() != nil:
			return context.Cause(m.alive)
		case r.over.Err() != nil || errors.Is(err, errBehind): // It is catching up.
			pause(m.alive, retryPause)
		case alone && r.awaitTerm(m.alive, m.member.Reign()) == nil:
		case err != nil && !alone:
			m.log.Warn("this master will answer once it reaches a majority of the cell's masters", "masters", m.addresses())
			return nil
		case alone: // A token that is made next must carry the right address.
			return m.member.Announce(m.alive)
		default:
			return nil
		}
	}
}
