// Command fauxmaster tries a cell out with simulated machines.
package main

import (
	"github.com/spf13/cobra"

	"borgcell/cmd/internal/program"
)

func main() {
	root := &cobra.Command{Use: "fauxmaster", Short: "Try a cell out with simulated machines"}
	root.AddCommand(machinesCommand(), whatIfCommand(), reclaimCommand(), fillCommand(), compactCommand(), replayCommand())
	program.Main(root)
}
