//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"borgcell/cmd/borgbench/internal/peers"
)

// A row is one command of the table.
type row struct {
	name, command string
	// tiny is added to the command by --tiny.
	tiny    string
	figures []string
}

const (
	tinyFlood = "--machines 20 --jobs 3 --tasks 10"
	tinyRest  = " --settle 0s --window 50ms"
)

var (
	placeFigures = []string{"placed_per_s", "conflict_rate", "master_rss_mib"}

	rows = []row{
		{"place", "place", tinyFlood, placeFigures},
		{"replicas", "place --masters 3", tinyFlood, placeFigures},
		{"varied", "place --varied", tinyFlood, placeFigures},
		{"full", "place --full 90", tinyFlood, placeFigures},
		{"small-jobs", "place --jobs 20000 --tasks 1 --clients 50", "--machines 20 --jobs 210 --clients 5", placeFigures},
		{"preempt", "preempt", "--machines 5", []string{"preemptors_per_s"}},
		{"latency", "latency", "--tasks 2", []string{"p50_ms", "p99_ms", "borgcfg_run_p50_ms"}},
		{"launch", "launch", "--tasks 10", []string{"tasks_per_s"}},
		{"memory", "memory", "--machines 20 --tasks 150 --settle 0s", []string{"live_rss_mib", "unconnected_rss_mib"}},
		{"scale", "scale", tinyFlood + " --standing 150" + tinyRest, []string{"idle_rss_mib", "idle_cores", "restart_s", "placed_per_s"}},
		{"stuck", "stuck", tinyFlood + " --stuck 250" + tinyRest, []string{"extra_idle_cores", "rate_ratio"}},
		{"names", "names", "--machines 20 --tasks 150 --clients 2 --flips 1 --window 50ms", []string{"queries_per_s", "drop_max_ms"}},
		{"short", "short", "--machines 1 --tasks 4 --run 1ms --delay 1ms", []string{"busy", "busy_without"}},
		{"array", "array", "--machines 2 --tasks 500 --run-for 1ms", []string{"admit_ms", "tasks_per_s"}},
		{"burst", "burst", tinyFlood, []string{"p50_ms", "p99_ms"}},
	}
)

func allCommand(r *rig) *cobra.Command {
	var tiny bool
	command := &cobra.Command{
		Use:   "all",
		Short: "Run every benchmark of speed and scale, and print a table",
		Long: `Run every benchmark of speed and scale, and print a table.

Each is run as a command of its own, with those of the peers that it applies to. The commands and
their lines of JSON go to standard error, and the table to standard output. A ratio is to the best
peer, and above 1 where Borgcell is ahead. One that fails does not stop the rest.`,
		Args:        cobra.NoArgs,
		Annotations: appliesTo(peers.Nomad, peers.Kubernetes, peers.Slurm),
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, table := command.Context(), tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "WORK\tFIGURE\tBORGCELL\tPEERS\tRATIO")
			var failures error
			for _, row := range rows {
				if err := row.run(ctx, row.args(r, command, tiny), table); ctx.Err() != nil {
					return errors.Join(table.Flush(), ctx.Err())
				} else if err != nil {
					fmt.Fprintf(table, "%s\t-\tfailed\t-\t-\n", row.name)
					failures = errors.Join(failures, fmt.Errorf("%s failed: %w", row.name, err))
				}
			}
			return errors.Join(table.Flush(), failures)
		},
	}
	command.Flags().BoolVar(&tiny, "tiny", false, "use sizes that show only that everything runs")
	r.declareProfile(command.Flags())
	return command
}

func (w row) args(r *rig, all *cobra.Command, tiny bool) []string {
	args := strings.Fields(w.command)
	if tiny {
		args = append(args, strings.Fields(w.tiny)...)
	}
	for _, name := range []string{"dir", "runs", "timeout"} {
		if flag := all.Flag(name); flag.Changed {
			args = append(args, "--"+name, flag.Value.String())
		}
	}
	benchmark, _, _ := all.Root().Find(args[:1])
	if r.profiles != "" && benchmark.Flag("profile") != nil {
		args = append(args, "--profile", filepath.Join(r.profiles, w.name))
	}
	alone := len(args)
	for _, peer := range peerFlags {
		if flag := all.Flag(peer.flag); flag.Changed && applies(benchmark, peer.name) {
			args = append(args, "--"+peer.flag, flag.Value.String())
		}
	}
	if r.full && len(args) > alone {
		args = append(args, "--"+fullPeersFlag)
	}
	return args
}

func (w row) run(ctx context.Context, args []string, table io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "borgbench", strings.Join(args, " "))
	var output bytes.Buffer
	command := exec.CommandContext(ctx, self, args...)
	command.Stdout, command.Stderr = io.MultiWriter(&output, os.Stderr), os.Stderr
	// It needs just one signal to clear up, and a second, from the terminal, would end it at once.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	err = command.Run()
	for line := range bytes.Lines(output.Bytes()) {
		err = errors.Join(err, w.tabulate(line, table))
	}
	return err
}

func (w row) tabulate(result []byte, table io.Writer) error {
	var ours map[string]json.RawMessage
	var theirs versus
	if err := cmp.Or(json.Unmarshal(result, &ours), json.Unmarshal(result, &theirs)); err != nil {
		return err
	}
	for _, figure := range w.figures {
		if ours[figure] == nil {
			return fmt.Errorf("it gave no %s", figure)
		}
		compared := "-\t-"
		if i := slices.IndexFunc(theirs.Versus, func(c contest) bool { return c.Figure == figure }); i >= 0 {
			compared = fmt.Sprintf("%s\t%g", theirs.Versus[i], theirs.Versus[i].Ratio)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", w.name, figure, ours[figure], compared)
	}
	return nil
}
