package main

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"borgcell/borgmaster"
	"borgcell/cmd/borgmaster/internal/devcell"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/machineflags"
	"borgcell/cmd/internal/operate"
)

type devOptions struct {
	dir, listen, reclaimAfter string
	machine                   machineflags.Flags
	exit                      bool
}

func devCommand() *cobra.Command {
	var o devOptions
	command := &cobra.Command{
		Use:   "dev [FILE...]",
		Short: "Run a whole cell on this machine, and the job files on it",
		Long: `Run a whole cell on this machine, and the job files on it.

It is a real cell: on disk and authenticated. borgcfg in another terminal finds it.
Ending it stops its tasks, and so does closing its terminal or its output.`,
		RunE: func(command *cobra.Command, files []string) error { return o.run(command.Context(), files) },
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.BoolVar(&o.exit, "exit", false, "end when the batch jobs have, with their result")
	flags.StringVar(&o.dir, "dir", "", "the `FOLDER` that keeps the cell (default a temporary one)")
	flags.StringVar(&o.listen, "listen", "", "the `HOST:PORT` for gRPC; HTTP is on the next port (default 127.0.0.1:7700, or a free port)")
	o.machine.Declare(flags, machineflags.Measured)
	o.machine.DeclareAllowPath(flags)
	machineflags.DeclareReclaimAfter(flags, &o.reclaimAfter)
	return command
}

func (o *devOptions) config(files []string) (devcell.Config, error) {
	var problems machineflags.Problems
	config := devcell.Config{Dir: o.dir, Listen: o.listen, Machine: o.machine.Offer(&problems)}
	config.ReclaimAfter = machineflags.Parse(&problems, "reclaim-after", o.reclaimAfter, machineflags.ParseDuration)
	if o.exit && len(files) == 0 {
		problems = append(problems, errors.New("--exit needs a job file to wait for"))
	}
	return config, errors.Join(problems.Err(), borgmaster.CheckAddress(o.listen))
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
	ctx = untilHangUp(ctx)
	began := time.Now()
	dev, err := devcell.Start(ctx, config)
	if err != nil {
		return err
	}
	terminal.Say("The cell is ready at %s, after %s.", dev.Master.Address(), time.Since(began).Round(time.Millisecond))
	if !o.exit {
		terminal.Say("%s", dev.Announce())
	}
	session := &operate.Session{Master: dev.Client, Console: terminal, Addresses: []string{dev.Master.Address()}}
	if o.exit {
		err = runUnlessHopeless(ctx, session, files)
	} else if len(files) > 0 {
		err = session.RunFiles(ctx, files)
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
