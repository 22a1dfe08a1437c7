//go:build linux

package testbed

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"

	"google.golang.org/grpc"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
)

// Cell is a master and the daemons started beside it.
type Cell struct {
	// Bin holds the programs, and Dir their folders.
	Bin, Dir string
	// Env is the programs' environment. Nil means this process's.
	Env    []string
	Master *Process
	Admin  *identity.Credentials
	// Client speaks for Admin.
	Client api.MasterClient

	connection *client.Conn
	processes  []*Process
}

// Found starts the master of a new cell at an address. Close the cell even if it fails.
func (c *Cell) Found(ctx context.Context, listen string) error {
	if err := c.StartMaster(ctx, "--listen", listen); err != nil {
		return err
	}
	return c.Connect()
}

// Connect points Client at the address that the master has now.
func (c *Cell) Connect() (err error) {
	c.disconnect()
	if c.Admin, err = identity.LoadCredentials(c.AdminFile()); err != nil {
		return err
	}
	if c.connection, err = client.Connect(c.Admin); err == nil {
		c.Client = api.NewMasterClient(c.connection)
	}
	return err
}

func (c *Cell) disconnect() {
	if c.connection != nil {
		_ = c.connection.Close() // It fails only if closed already.
	}
}

// StartMaster starts the master in its folder.
func (c *Cell) StartMaster(ctx context.Context, flags ...string) (err error) {
	c.Master, err = c.Start(ctx, "borgmaster", append([]string{"serve", "--dir", filepath.Dir(c.AdminFile())}, flags...)...)
	return err
}

// AdminFile returns the path of Admin.
func (c *Cell) AdminFile() string { return filepath.Join(c.Dir, "master", "admin.json") }

// Token returns a new token of a kind.
func (c *Cell) Token(ctx context.Context, kind string) (string, error) {
	reply, err := c.Client.CreateToken(ctx, &api.CreateTokenRequest{Kind: kind}, grpc.WaitForReady(true))
	return reply.GetToken(), err
}

// Command prepares to run one of the programs.
func (c *Cell) Command(program string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(c.Bin, program), args...)
	command.Env = c.Env
	return command
}

// Spawn starts a command, which Close will kill.
func (c *Cell) Spawn(command *exec.Cmd) (*Process, error) {
	process, err := Spawn(command)
	if err == nil {
		c.processes = append(c.processes, process)
	}
	return process, err
}

// Start spawns one of the daemons, and waits until it is ready.
func (c *Cell) Start(ctx context.Context, program string, args ...string) (*Process, error) {
	process, err := c.Spawn(c.Command(program, args...))
	if err != nil {
		return nil, err
	}
	return process, process.AwaitReady(ctx)
}

// Processes returns every program that was started, oldest first.
func (c *Cell) Processes() []*Process { return c.processes }

// Close kills the programs, and then removes the keepers, tasks and cgroups that outlive them.
func (c *Cell) Close() error {
	c.disconnect()
	for _, process := range slices.Backward(c.processes) {
		process.Kill()
	}
	return Sweep(c.Dir)
}
