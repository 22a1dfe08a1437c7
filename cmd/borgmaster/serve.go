package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/borglet/enrol"
	"borgcell/borgmaster"
	"borgcell/cell"
	"borgcell/cmd/borgmaster/internal/pacer"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/program"
)

func serveCommand() *cobra.Command {
	config := borgmaster.Config{KeepHeadroom: true, Backups: &borgmaster.Backups{}}
	command := &cobra.Command{
		Use:   "serve --dir FOLDER",
		Short: "Found a cell, join one, or go on with the one in the folder",
		Long: `Found a cell, join one as a further master, or go on with the one in the folder.

Founding writes the first user's credentials to FOLDER/admin.json. A restart needs
only --dir. Tasks go on running while the masters are down. A cell of three masters
can lose one, and a cell of five can lose two.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if runtime.GOOS != "linux" {
				return errNeedsLinux
			}
			config.ForgetAdvertise = command.Flags().Changed("advertise")
			// A script whose token came out empty must not found a second cell.
			if command.Flags().Changed("join") && strings.TrimSpace(config.Join) == "" {
				return exit.Errorf(exit.Usage, "--join is empty: it needs a token from `borgcfg token create master`")
			}
			if err := errors.Join(readJoin(&config), checkConfig(config)); err != nil {
				return exit.With(exit.Usage, err)
			}
			// etcd would send its peers' traffic through a proxy that is meant for the web.
			if err := os.Setenv("NO_PROXY", "*"); err != nil {
				return err
			}
			config.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
			go pacer.Run(command.Context())
			master, err := borgmaster.Start(command.Context(), config)
			if err != nil {
				return err
			}
			logger := config.Logger.With("cell", master.Cell(), "address", master.Address(), "http", master.HTTPAddress())
			if _, err := os.Stat(master.AdminFile()); err == nil {
				logger = logger.With("credentials", master.AdminFile())
			}
			logger.Info("ready")
			program.Ready(logger)
			return errors.Join(master.Wait(command.Context()), master.Close())
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&config.Dir, "dir", "", "the `FOLDER` that holds the cell (required)")
	flags.StringVar(&config.Listen, "listen", "", "the `HOST:PORT` for gRPC; HTTPS, the port for other masters and DNS are the next three (default :7700)")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST:PORT` at which others reach it (default from --listen, or the machine's first address)")
	flags.StringVar(&config.Join, "join", "", "a `TOKEN` from 'borgcfg token create master', or @FILE; also read from "+enrol.TokenVariable)
	flags.StringVar(&config.Replace, "replace", "", "with --join, the `ADDRESS` of a dead master to remove")
	flags.StringVar(&config.Cell, "cell", "", "the `NAME` of a new cell (default local)")
	flags.Func("backup-every", "the `DURATION` between automatic backups, or 0 for none (default 1h)", func(text string) error {
		every, err := cell.ParseDuration(text)
		config.Backups.Every = &every
		return err
	})
	flags.StringVar(&config.Backups.Dir, "backup-dir", "", "the `FOLDER` for automatic backups (default backups, in --dir)")
	flags.Func("history-size", "the most `SIZE` of events that the cell keeps, before compression (default 4GiB)", func(text string) (err error) {
		if config.HistorySize, err = cell.ParseSize(text); err == nil && config.HistorySize == 0 {
			config.HistorySize = 1 // Which is refused as too small, where zero would count as not given.
		}
		return err
	})
	return command
}

// readJoin leaves the token itself in config.
func readJoin(config *borgmaster.Config) error {
	if config.Join = cmp.Or(config.Join, os.Getenv(enrol.TokenVariable)); config.Join == "" {
		if config.Replace != "" {
			return errors.New("--replace needs --join, with a token from `borgcfg token create master`")
		}
		return nil
	}
	token, err := enrol.ReadToken(config.Join)
	config.Join = token.String()
	return err
}

func checkConfig(config borgmaster.Config) error {
	if host, _, err := net.SplitHostPort(config.Advertise); net.ParseIP(strings.Trim(config.Advertise, "[]")).IsUnspecified() || err == nil && net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("nobody can reach a master at %s: give --advertise an address of this machine, or leave it out", config.Advertise)
	}
	if config.Dir == "" {
		return errors.New("--dir is required: it names the folder that holds the cell")
	}
	if config.Cell != "" {
		if err := cell.CheckLabel(config.Cell); err != nil {
			return err
		}
	}
	return errors.Join(borgmaster.CheckAddress(config.Listen), borgmaster.CheckAddress(config.Advertise), borgmaster.CheckAddress(config.Replace))
}
