// Package fleet simulates many borglets behind one listener. They enrol and
// answer polls with the real borglet's code, and run nothing.
package fleet

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"borgcell/borglet"
	"borgcell/borglet/enrol"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
)

// Forever is the RunFor of batch tasks that never end by themselves.
const Forever time.Duration = -1

const (
	// parallelEnrolments is enough for the master to commit them in batches.
	parallelEnrolments = 64
	// A fixed window spares each connection the pings that would size it.
	windowSize      = 1 << 20
	writeBufferSize = 4 << 10
)

// Config describes a fleet of identical machines.
type Config struct {
	Token    identity.Token
	Count    int
	Prefix   string
	Listen   string
	Capacity cell.Amount
	GPUModel string
	Attrs    map[string]string
	Pool     string
	// RunFor is how long a batch task runs before it succeeds, unless its time limit is shorter.
	RunFor time.Duration
}

// Name returns the name of the machine with that number, from 0.
func (c Config) Name(number int) string { return c.Prefix + "-" + strconv.Itoa(number) }

// Fleet is a set of simulated machines.
type Fleet struct {
	config   Config
	info     *cell.MachineInfo
	address  string
	server   *grpc.Server
	enrolled atomic.Int64

	mu       sync.RWMutex
	machines map[string]*machine
}

// Listen starts the listener of a fleet that has yet to enrol.
func Listen(config Config) (*Fleet, error) {
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return nil, err
	}
	f := &Fleet{
		config:   config,
		address:  enrol.Address(listener, ""),
		machines: make(map[string]*machine, config.Count),
		info: &cell.MachineInfo{
			Capacity: config.Capacity.Resources(),
			Attrs:    config.Attrs,
			Pool:     config.Pool,
			GpuModel: config.GPUModel,
			Arch:     runtime.GOARCH,
			Os:       "linux",
			PortLow:  uint32(borglet.DefaultTaskPorts.Low),
			PortHigh: uint32(borglet.DefaultTaskPorts.High),
		},
	}
	f.server = api.NewServer(&tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: f.chooseCertificate},
		grpc.ReadBufferSize(0), grpc.WriteBufferSize(writeBufferSize),
		grpc.StaticStreamWindowSize(windowSize), grpc.StaticConnWindowSize(windowSize))
	api.RegisterBorgletServer(f.server, service{fleet: f})
	go f.server.Serve(listener) //nolint:errcheck // If it fails, so does the master's call back.
	return f, nil
}

// Close takes the machines off the network.
func (f *Fleet) Close() { f.server.Stop() }

// Enrolled returns how many machines the cell has admitted so far.
func (f *Fleet) Enrolled() int { return int(f.enrolled.Load()) }

// Enrol joins every machine to the cell, and stops at the first that fails.
func (f *Fleet) Enrol(ctx context.Context) error {
	masters, err := client.Dial(f.config.Token.Masters, f.config.Token.ToMaster())
	if err != nil {
		return err
	}
	defer masters.Close()
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelEnrolments)
	for number := 0; number < f.config.Count && groupCtx.Err() == nil; number++ {
		name := f.config.Name(number)
		group.Go(func() error {
			if err := f.enrolOne(groupCtx, masters, name); err != nil {
				return fmt.Errorf("enrolling %s: %w", name, err)
			}
			f.enrolled.Add(1)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (f *Fleet) enrolOne(ctx context.Context, masters *client.Conn, name string) error {
	issued, _, err := enrol.Certify(ctx, masters, f.config.Token, name)
	if err != nil {
		return err
	}
	keyring, err := issued.Keyring()
	if err != nil {
		return err
	}
	f.mu.Lock()
	f.machines[name] = newMachine(keyring.AsMachine(), f.info, f.config.RunFor)
	f.mu.Unlock()
	// Register speaks for the certificate of its connection, so each machine needs its own.
	own, err := client.Dial(issued.Masters, keyring.ToMaster(), client.Patient, grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(writeBufferSize))
	if err != nil {
		return err
	}
	defer own.Close()
	_, err = enrol.Register(ctx, own, &api.RegisterRequest{Token: f.config.Token.String(), Address: f.address})
	return err
}

func (f *Fleet) byServerName(serverName string) *machine {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.machines[strings.TrimSuffix(serverName, identity.MachineServerSuffix)]
}

func (f *Fleet) chooseCertificate(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if m := f.byServerName(hello.ServerName); m != nil {
		return m.tls, nil
	}
	return nil, fmt.Errorf("no machine here is called %q", hello.ServerName)
}

type service struct {
	api.UnimplementedBorgletServer
	fleet *Fleet
}

// called returns the machine whose handshake a call came through.
func (s service) called(ctx context.Context) *machine {
	caller, _ := peer.FromContext(ctx)
	return s.fleet.byServerName(caller.AuthInfo.(credentials.TLSInfo).State.ServerName)
}

func (s service) Describe(context.Context, *api.DescribeMachineRequest) (*cell.MachineInfo, error) {
	return s.fleet.info, nil
}

func (s service) Poll(stream api.Borglet_PollServer) error {
	m := s.called(stream.Context())
	return m.board.Serve(stream, m.obey)
}

func (service) ReadLog(_ *api.ReadLogRequest, stream api.Borglet_ReadLogServer) error {
	return stream.Send(&api.LogData{Stream: api.LogData_NOTICE, Data: []byte("the task is simulated, and has no output")})
}
