package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"borgcell/borglet"
	"borgcell/borgmaster"
	"borgcell/cell"
	"borgcell/cmd/borgmaster/internal/devcell"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

type devOptions struct {
	dir, listen, cpu, ram string
	attrs                 []string
	exit                  bool
}

func devCommand() *cobra.Command {
	var o devOptions
	command := &cobra.Command{
		Use:   "dev [FILE...]",
		Short: "Run a whole cell on this machine, and the job files on it",
		Long: `Run a whole cell on this machine, and the job files on it.

It is a real cell: on disk and authenticated. borgcfg in another terminal finds it.
Ending it stops its tasks.`,
		RunE: func(command *cobra.Command, files []string) error { return o.run(command.Context(), files) },
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.BoolVar(&o.exit, "exit", false, "end when the batch jobs have, with their result")
	flags.StringVar(&o.dir, "dir", "", "the `FOLDER` that keeps the cell (default a temporary one)")
	flags.StringVar(&o.listen, "listen", "", "the `HOST:PORT` for gRPC; HTTP is on the next port (default 127.0.0.1:7700, or a free port)")
	flags.StringVar(&o.cpu, "cpu", "", "the `CORES` to offer (default all)")
	flags.StringVar(&o.ram, "ram", "", "the `SIZE` of memory to offer (default all)")
	flags.StringArrayVar(&o.attrs, "attr", nil, "a `KEY=VALUE` of the machine, for constraints to match; may be repeated")
	return command
}

func (o *devOptions) config(files []string) (devcell.Config, error) {
	config := devcell.Config{Dir: o.dir, Listen: o.listen}
	amount := func(flag, text string, parse func(string) (int64, error), into *int64) (err error) {
		if text == "" {
			return nil
		}
		if *into, err = parse(text); err == nil && *into == 0 {
			err = errors.New("it must be more than 0")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		return nil
	}
	var err error
	config.Attrs, err = borglet.ParseAttrs(o.attrs)
	if o.exit && len(files) == 0 {
		err = errors.New("--exit needs a job file to wait for")
	}
	err = errors.Join(err, borgmaster.CheckAddress(o.listen),
		amount("--cpu", o.cpu, cell.ParseCPU, &config.CPUMillis), amount("--ram", o.ram, cell.ParseSize, &config.RAM))
	return config, err
}

func (o *devOptions) run(ctx context.Context, paths []string) error {
	if runtime.GOOS != "linux" {
		return errNeedsLinux
	}
	config, err := o.config(paths)
	if err != nil {
		return exit.With(exit.Usage, err)
	}
	terminal := console.Standard()
	files, err := operate.Load(terminal, nil, paths...)
	if err != nil {
		return err
	}
	began := time.Now()
	dev, err := devcell.Start(ctx, config)
	if err != nil {
		return err
	}
	terminal.Say("The cell is ready at %s, after %s.", dev.Master.Address(), time.Since(began).Round(time.Millisecond))
	if !o.exit {
		terminal.Say("%s", dev.Announce())
	}
	if len(files) > 0 {
		err = (&operate.Session{Master: dev.Client, Console: terminal, Addresses: []string{dev.Master.Address()}}).RunFiles(ctx, files)
	}
	if !o.exit {
		// A job that failed is worth looking into, so the cell stays.
		if ctx.Err() == nil {
			exit.Report(terminal.Err, "borgmaster", err)
			terminal.Say("Press Ctrl-C to stop the cell and its tasks.")
		}
		err = dev.Master.Wait(ctx)
		terminal.Say("Stopping.")
	}
	return cmp.Or(err, dev.Stop())
}
