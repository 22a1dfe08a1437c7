package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"borgcell/borglet/enrol"
	"borgcell/cell"
	"borgcell/cmd/fauxmaster/internal/fleet"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/machineflags"
)

const progressInterval = 2 * time.Second

// What a simulated machine has unless the flags say otherwise.
const (
	defaultCPUMillis = 16_000
	defaultRAM       = 64 * cell.GiB
	defaultDisk      = cell.TiB
)

type machinesOptions struct {
	join, prefix, listen, runFor string
	count                        int
	machine                      machineflags.Flags
}

func machinesCommand() *cobra.Command {
	var o machinesOptions
	command := &cobra.Command{
		Use:   "machines --join TOKEN --count N",
		Short: "Add simulated machines to a real cell",
		Long: `Add simulated machines to a real cell.

Each enrols with a key of its own and is polled over gRPC and mutual TLS, as a
borglet is. Tasks placed on them are reported as running, and nothing is run.
The machines last until this command is ended, and are unreachable after that.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return o.run(command) },
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.join, "join", "", "a machine `TOKEN`, or @FILE to read one (default $"+enrol.TokenVariable+")")
	flags.IntVar(&o.count, "count", 1, "how many machines")
	o.machine.Declare(flags, machineflags.Defaults{
		CPU: cell.FormatCPU(defaultCPUMillis), RAM: cell.FormatSize(defaultRAM), Disk: cell.FormatSize(defaultDisk), GPU: "none", GPUModel: "none",
	})
	flags.StringVar(&o.prefix, "prefix", "", "name them `PREFIX`-0, PREFIX-1 and so on (default faux- and four random letters)")
	flags.StringVar(&o.listen, "listen", ":0", "the `HOST:PORT` at which all of them are polled")
	flags.StringVar(&o.runFor, "run-for", "", "the `DURATION` after which a batch task succeeds (default never)")
	return command
}

func (o *machinesOptions) config() (fleet.Config, error) {
	config := fleet.Config{
		Count:  o.count,
		Listen: o.listen,
		// Keys are not kept, so a second run could not have the names of the first.
		Prefix: cmp.Or(o.prefix, "faux-"+strings.ToLower(rand.Text()[:4])),
		RunFor: fleet.Forever,
	}
	var problems machineflags.Problems
	var err error
	config.Token, err = enrol.ReadToken(cmp.Or(o.join, os.Getenv(enrol.TokenVariable)))
	problems.Add("join", err)
	if o.count < 1 {
		problems.Add("count", errors.New("it must be at least 1"))
	}
	offer := o.machine.Offer(&problems)
	config.Capacity = cell.Amount{
		cell.CPU:  cmp.Or(offer.CPUMillis, defaultCPUMillis),
		cell.RAM:  cmp.Or(offer.RAM, defaultRAM),
		cell.Disk: cmp.Or(offer.Disk, defaultDisk),
	}
	if offer.GPUs != nil {
		config.Capacity[cell.GPU] = int64(*offer.GPUs) * cell.WholeGPU
	}
	config.GPUModel, config.Attrs, config.Pool = offer.GPUModel, offer.Attrs, offer.Pool
	if config.GPUModel != "" && config.Capacity[cell.GPU] == 0 {
		problems.Add("gpu-model", errors.New("the machines have no GPUs: give --gpu too"))
	}
	problems.Add("prefix", cell.CheckMachineName(config.Name(max(o.count, 0))))
	if o.runFor != "" {
		config.RunFor, err = cell.ParseDuration(o.runFor)
		problems.Add("run-for", err)
	}
	return config, problems.Err()
}

func (o *machinesOptions) run(command *cobra.Command) error {
	config, err := o.config()
	if err != nil {
		return exit.With(exit.Usage, err)
	}
	ctx := command.Context()
	machines, err := fleet.Listen(config)
	if err != nil {
		return err
	}
	defer machines.Close()

	began, enrolled := time.Now(), make(chan error)
	go func() { enrolled <- machines.Enrol(ctx) }()
	for progress := time.Tick(progressInterval); ; {
		select {
		case <-progress:
			fmt.Fprintf(os.Stderr, "enrolled %d of %d\n", machines.Enrolled(), config.Count)
		case err := <-enrolled:
			if err != nil {
				return err
			}
			fmt.Printf("%s ready after %s: %s to %s\n", cell.Count(config.Count, "machine"),
				time.Since(began).Round(time.Millisecond), config.Name(0), config.Name(config.Count-1))
			<-ctx.Done()
			return nil
		}
	}
}
