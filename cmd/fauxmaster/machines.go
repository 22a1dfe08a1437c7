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

	"borgcell/borglet"
	"borgcell/borglet/enrol"
	"borgcell/cell"
	"borgcell/cmd/fauxmaster/internal/fleet"
	"borgcell/cmd/internal/exit"
)

const progressInterval = 2 * time.Second

type machinesOptions struct {
	join, cpu, ram, disk, prefix, listen, runFor string
	count                                        int
	attrs                                        []string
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
	flags.StringVar(&o.cpu, "cpu", "16", "the `CORES` of each")
	flags.StringVar(&o.ram, "ram", "64GiB", "the `SIZE` of each one's memory")
	flags.StringVar(&o.disk, "disk", "1TiB", "the `SIZE` of each one's disk")
	flags.StringArrayVar(&o.attrs, "attr", nil, "a `KEY=VALUE` that each has; may be repeated")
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
	var problems []error
	check := func(flag string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("--%s: %w", flag, err))
		}
	}
	var err error
	config.Token, err = enrol.ReadToken(cmp.Or(o.join, os.Getenv(enrol.TokenVariable)))
	check("join", err)
	if o.count < 1 {
		check("count", errors.New("it must be at least 1"))
	}
	config.Capacity[cell.CPU], err = cell.ParseCPU(o.cpu)
	check("cpu", err)
	config.Capacity[cell.RAM], err = cell.ParseSize(o.ram)
	check("ram", err)
	config.Capacity[cell.Disk], err = cell.ParseSize(o.disk)
	check("disk", err)
	config.Attrs, err = borglet.ParseAttrs(o.attrs)
	check("attr", err)
	check("prefix", cell.CheckMachineName(config.Name(max(o.count, 0))))
	if o.runFor != "" {
		config.RunFor, err = cell.ParseDuration(o.runFor)
		check("run-for", err)
	}
	return config, errors.Join(problems...)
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
