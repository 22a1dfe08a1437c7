// Package devcell runs a master and a borglet in one process.
package devcell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/gofrs/flock"

	"borgcell/borglet"
	"borgcell/borglet/disk"
	"borgcell/borgmaster"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/durable"
	"borgcell/cell/identity"
	"borgcell/cmd/internal/exit"
)

// Config is all optional.
type Config struct {
	Dir, Listen  string
	Machine      borglet.Offer
	ReclaimAfter time.Duration
}

// Cell is a running cell of one machine.
type Cell struct {
	Master *borgmaster.Master
	// Client speaks for the first user.
	Client api.MasterClient

	admin *identity.Credentials
	// cleanups run in reverse.
	cleanups []func() error
}

// Start returns once the cell can run tasks.
func Start(ctx context.Context, config Config) (*Cell, error) {
	c := &Cell{}
	if err := c.start(ctx, config); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cell) start(ctx context.Context, config Config) (err error) {
	if config.Dir == "" {
		if config.Dir, err = os.MkdirTemp("", "borgcell-dev-"); err != nil {
			return err
		}
		c.cleanups = append(c.cleanups, func() error { return disk.RemoveAll(config.Dir) })
	}
	if err := claim(config.Dir); err != nil {
		return err
	}
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	master := borgmaster.Config{Dir: config.Dir, Listen: cmp.Or(config.Listen, fmt.Sprint("127.0.0.1:", api.MasterPort)), Logger: logger}
	if c.Master, err = borgmaster.Start(ctx, master); config.Listen == "" && errors.Is(err, syscall.EADDRINUSE) {
		master.Listen = "127.0.0.1:0"
		c.Master, err = borgmaster.Start(ctx, master)
	}
	if err != nil {
		return err
	}
	c.cleanups = append(c.cleanups, c.Master.Close)

	if c.admin, err = identity.LoadCredentials(c.Master.AdminFile()); err != nil {
		return err
	}
	connection, err := client.Connect(c.admin)
	if err != nil {
		return err
	}
	c.Client, c.cleanups = api.NewMasterClient(connection), append(c.cleanups, connection.Close)
	return c.startMachine(ctx, borglet.Config{
		Dir: filepath.Join(config.Dir, "borglet"), Name: "dev", Listen: "127.0.0.1:0", Masters: c.admin.Masters,
		Offer: config.Machine, ReclaimAfter: config.ReclaimAfter, Logger: logger,
	})
}

// claim marks a folder as dev's. In one that serve founded, dev would move the
// master to another address, and join the cell as a machine that later vanishes.
func claim(dir string) error {
	marker := filepath.Join(dir, "dev-cell")
	if _, err := os.Stat(marker); err == nil {
		return nil
	}
	if _, err := os.Stat(filepath.Join(dir, "etcd")); err == nil {
		return exit.Errorf(exit.Usage, "%s holds a cell that 'borgmaster serve' founded: go on with `borgmaster serve --dir %s`, or give dev another folder", dir, shellescape.Quote(dir))
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return durable.WriteFile(marker, nil, 0o600)
}

func (c *Cell) startMachine(ctx context.Context, config borglet.Config) error {
	token, err := c.Client.CreateToken(ctx, &api.CreateTokenRequest{Kind: "machine"})
	if err != nil {
		return err
	}
	config.Join = token.Token
	machine, err := borglet.Start(ctx, config)
	if err != nil {
		return err
	}
	c.cleanups = append(c.cleanups, func() error {
		// Another Ctrl-C cuts the tasks' grace short, rather than leave them behind.
		patience, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return machine.Shutdown(patience)
	})
	_, err = c.Client.RevokeToken(ctx, &api.RevokeTokenRequest{Id: token.Status.Id})
	return err
}

// Announce leaves the credentials where borgcfg looks for a dev cell, and returns how to reach this one.
func (c *Cell) Announce() string {
	if c.leaveCredentials() {
		if _, found, err := client.FindCredentials(); err == nil && found.CA == c.admin.CA {
			return "In another terminal, borgcfg finds it: try `borgcfg status`, or `borgcfg ui` for a browser."
		}
	}
	return fmt.Sprintf("To use it, run: export %s=%s", client.ConfigVariable, shellescape.Quote(c.Master.AdminFile()))
}

// leaveCredentials fails where there is no home, or while another dev cell has the place.
func (c *Cell) leaveCredentials() bool {
	path, err := client.DevConfigPath()
	if err != nil || os.MkdirAll(filepath.Dir(path), 0o700) != nil {
		return false
	}
	lock := flock.New(path + ".lock")
	if locked, _ := lock.TryLock(); !locked {
		return false
	}
	c.cleanups = append(c.cleanups, lock.Close)
	if c.admin.Save(path) != nil {
		return false
	}
	c.cleanups = append(c.cleanups, func() error { return os.Remove(path) })
	return true
}

// Stop ends the tasks and then the cell.
func (c *Cell) Stop() error {
	var err error
	for _, cleanup := range slices.Backward(c.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}
