//go:build linux

// Command borgbench measures a cell that it starts from the real programs, with their default settings.
package main

import (
	"github.com/spf13/cobra"

	"borgcell/cmd/internal/program"
)

func main() {
	root := &cobra.Command{
		Use:   "borgbench",
		Short: "Measure Borgcell on this machine",
		Long: `Measure Borgcell on this machine.

Each benchmark starts a cell of its own on loopback, from the other programs
beside this one, and prints one line of JSON for each run.`,
	}
	var rig rig
	rig.declare(root.PersistentFlags())
	root.AddCommand(placeCommand(&rig), latencyCommand(&rig), launchCommand(&rig), memoryCommand(&rig), scaleCommand(&rig), stuckCommand(&rig), burstCommand(&rig))
	root.AddCommand(preemptCommand(&rig), sharesCommand(&rig), colocateCommand(&rig), agentCommand(&rig), failoverCommand(&rig))
	program.Main(root)
}
