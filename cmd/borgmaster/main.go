// Command borgmaster runs the master of a cell, or a whole cell of one machine.
package main

import (
	"errors"

	"github.com/spf13/cobra"

	"borgcell/borglet/keeper"
	"borgcell/cmd/internal/program"
)

var errNeedsLinux = errors.New("a master needs Linux; borgcfg works here, with a cell that runs elsewhere")

func main() {
	keeper.RunIfInvoked()
	root := &cobra.Command{Use: "borgmaster", Short: "Run the master of a Borgcell cell"}
	root.AddCommand(devCommand(), serveCommand(), restoreCommand(), adminTokenCommand())
	program.Main(root)
}
