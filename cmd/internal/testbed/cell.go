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
	Master   *Process
	Admin    *identity.Credentials
	// Client speaks for Admin.
	Client api.MasterClient

	connection *grpc.ClientConn
	processes  []*Process
}

// Found starts the master of a new cell at an address. Close the cell even if it fails.
func (c *Cell) Found(ctx context.Context, listen string) (err error) {
	if err := c.StartMaster(ctx, "--listen", listen); err != nil {
		return err
	}
	if c.Admin, err = identity.LoadCredentials(c.AdminFile()); err != nil {
		return err
	}
	if c.connection, err = client.Connect(c.Admin); err == nil {
		c.Client = api.NewMasterClient(c.connection)
	}
	return err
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

// Start launches one of the programs, which Close will kill.
func (c *Cell) Start(ctx context.Context, program string, args ...string) (*Process, error) {
	process, err := Launch(ctx, exec.Command(filepath.Join(c.Bin, program), args...))
	if err == nil {
		c.processes = append(c.processes, process)
	}
	return process, err
}

// Processes returns every daemon that was started, oldest first.
func (c *Cell) Processes() []*Process { return c.processes }

// Close kills the daemons. Tasks outlive them, so take jobs down first.
func (c *Cell) Close() {
	if c.connection != nil {
		_ = c.connection.Close() // It fails only if closed already.
	}
	for _, process := range slices.Backward(c.processes) {
		process.Kill()
	}
}
