// Package borglet makes one machine match what its cell's masters ask of it.
//
// One goroutine, the agent, takes every decision. It stores the outcome of all
// the events that it finds waiting in one write, and only then acts on them or
// reports them. The processes themselves belong to the keeper, and outlive the borglet.
package borglet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"

	"borgcell/borglet/enrol"
	"borgcell/borglet/gpus"
	"borgcell/borglet/health"
	"borgcell/borglet/reclaim"
	"borgcell/borglet/volumes"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
)

// Borglet is a running machine agent.
type Borglet struct {
	config        Config
	log           *slog.Logger
	name, address string
	folder        *folder
	keyring       *identity.Keyring
	masters       *client.Conn
	agent         *agent
	background    sync.WaitGroup

	// Once the borglet serves, only amend touches the enrolment.
	enrolment *enrolment
	amending  sync.Mutex
	// registerProblem is the last that was logged.
	registerProblem string

	// closers undo Start, and run last first.
	closers []func() error
	closing sync.Mutex
}

// Start returns once the machine is enrolled and serving. A machine that has
// enrolled before needs no master for that. The context bounds only the start.
//
// The program must call keeper.RunIfInvoked first thing in main.
func Start(ctx context.Context, c Config) (*Borglet, error) {
	b, err := configure(c)
	if err != nil {
		return nil, err
	}
	if err = b.start(ctx); err == nil && c.Accepted != nil {
		err = c.Accepted()
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.log.Info("borglet ready", "name", b.name, "address", b.address)
	return b, nil
}

func configure(c Config) (*Borglet, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("the borglet needs Linux, and this is %s", runtime.GOOS)
	}
	if c.Dir == "" {
		return nil, errors.New("the borglet needs a folder")
	}
	c.Listen = cmp.Or(c.Listen, fmt.Sprintf(":%d", api.BorgletPort))
	c.KeepFinished = cmp.Or(c.KeepFinished, defaultKeepFinished)
	c.ReclaimAfter = cmp.Or(c.ReclaimAfter, reclaim.DefaultWindow)
	return &Borglet{config: c, log: cmp.Or(c.Logger, slog.Default())}, c.Cgroup.Check()
}

func (b *Borglet) open() (err error) {
	if b.folder, err = openFolder(b.config.Dir, b.log); err == nil {
		b.onClose(b.folder.lock.Close)
	}
	return err
}

func (b *Borglet) start(ctx context.Context) error {
	if err := b.open(); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", b.config.Listen)
	if err != nil {
		return err
	}
	b.onClose(func() error {
		listener.Close() // The server may have closed it already.
		return nil
	})
	b.address = enrol.Address(listener, b.config.Advertise)

	if err := b.obtainCredentials(ctx, listener.Addr().(*net.TCPAddr).Port); err != nil {
		return err
	}
	if err := b.resume(ctx); err != nil {
		return err
	}

	registered := b.enrolment.Address
	server := api.NewServer(b.keyring.AsMachine())
	api.RegisterBorgletServer(server, &service{agent: b.agent, borglet: b})
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	b.background.Go(func() { b.issuer().keepCurrent(lifetime, b.folder.secrets, b.log) })
	b.background.Go(func() {
		if err := server.Serve(listener); err != nil && lifetime.Err() == nil {
			b.log.Error("the borglet has stopped listening", "error", err)
		}
	})
	b.onClose(func() error {
		end()
		server.Stop()
		b.background.Wait()
		return nil
	})
	return b.announce(ctx, lifetime, registered)
}

// resume takes charge of the tasks of a machine that has its credentials.
func (b *Borglet) resume(ctx context.Context) (err error) {
	b.name = b.enrolment.Name
	if b.keyring, err = b.enrolment.Keyring(); err != nil {
		return err
	}
	if b.masters, err = client.Dial(b.masterAddresses(b.enrolment.Masters), b.keyring.ToMaster()); err != nil {
		return err
	}
	b.onClose(b.masters.Close)

	if err := b.tellResolver(b.enrolment.Masters); err != nil {
		return err
	}
	if err := b.startAgent(ctx); err != nil {
		return err
	}
	b.onClose(b.agent.close)
	return nil
}

func (b *Borglet) startAgent(ctx context.Context) error {
	devices, err := gpus.Find(ctx, b.config.GPUs, b.config.GPUModel, b.log)
	if err != nil {
		return err
	}
	whole := b.config.Cgroup.MeasureHost()
	info, err := measure(b.config, b.folder.dir, whole, devices)
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		if info.SoleOwner = cmp.Or(b.config.Owner, b.enrolment.TokenCreator); info.SoleOwner == "" {
			return errors.New("a borglet without root serves one owner, and none was named")
		}
		b.log.Warn("without root this borglet cannot keep owners apart, so it serves only one", "owner", info.SoleOwner)
	}
	h := describeHost(b.name, devices)
	h.issuer, h.diskGuard = b.issuer(), newDiskGuard(b.config)
	h.ownHosts = health.OwnHosts(b.address)
	h.site, h.whole, h.reclaimAfter = b.config.Cgroup, whole, b.config.ReclaimAfter
	h.paths = volumes.Allowance{Allowed: b.config.AllowedPaths, Private: []string{b.folder.dir, b.folder.Work, b.folder.volumes.Dir()}}
	info.AllowedPaths = h.paths.Names()
	if info.Volumes, err = b.folder.volumes.List(); err != nil {
		return fmt.Errorf("listing the volumes: %w", err)
	}
	if h.tree = openTree(h.site, b.folder, info, devices, b.log); h.tree != nil {
		b.onClose(func() error {
			h.tree.Release()
			return nil
		})
	}
	h.offerContainers(b.config, b.folder, info)
	b.agent, err = startAgent(h, info, b.folder, api.NewEnrolmentClient(b.masters), b.log)
	return err
}

func (b *Borglet) onClose(closer func() error) { b.closers = append(b.closers, closer) }

// Name returns the machine's name.
func (b *Borglet) Name() string { return b.name }

// Address returns the address that the machine registers.
func (b *Borglet) Address() string { return b.address }

// Close ends the borglet. Its tasks go on running, and so does the keeper while there are any.
func (b *Borglet) Close() error {
	b.closing.Lock()
	defer b.closing.Unlock()
	var err error
	for _, closer := range slices.Backward(b.closers) {
		err = errors.Join(err, closer())
	}
	b.closers = nil
	return err
}

// Shutdown stops every task, records it as lost, ends the keeper and closes the
// borglet. Tasks get their grace until ctx ends, and SIGKILL then.
func (b *Borglet) Shutdown(ctx context.Context) error {
	err := b.agent.shutDown(ctx)
	if err == nil {
		err = b.folder.removeSpareWork()
	}
	return errors.Join(err, b.Close())
}
