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
beside this one, and prints one line of JSON for each run.

Peers that it is pointed at then do the same work, one after another. That needs
root, unshare and ip: each runs in network and PID namespaces of its own. They keep
fsync on, and are otherwise set for speed, with no rate limits and GOGC=400.
Nomad has no TLS, ACLs, cgroups or task logs. Kubernetes scores 1% of its nodes, and
authorises everything. Slurm has no cgroups or task logs, and schedules without delay.
A ratio is above 1 where Borgcell is ahead.`,
	}
	var rig rig
	rig.declare(root.PersistentFlags())
	root.PersistentPreRunE = rig.check
	root.AddCommand(allCommand(&rig), peerCommand())
	root.AddCommand(placeCommand(&rig), latencyCommand(&rig), launchCommand(&rig), memoryCommand(&rig), scaleCommand(&rig), stuckCommand(&rig), burstCommand(&rig))
	root.AddCommand(preemptCommand(&rig), sharesCommand(&rig), colocateCommand(&rig), agentCommand(&rig), failoverCommand(&rig), namesCommand(&rig))
	root.AddCommand(shortCommand(&rig), arrayCommand(&rig), soakCommand(&rig), timingsCommand(&rig))
	program.Main(root)
}
