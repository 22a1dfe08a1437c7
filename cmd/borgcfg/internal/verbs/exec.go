package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

// resizeInterval is how often the terminal's size is looked at, since Windows has no signal for a change.
const resizeInterval = 100 * time.Millisecond

func (a *app) exec() *cobra.Command {
	var onTerminal, withInput bool
	verb := &cobra.Command{
		Use:   "exec TASK -- COMMAND [ARGUMENT...]",
		Short: "Run a command inside a running task",
		Long: `Run a command inside a running task, with its user, limits, folder and environment.

The command has a terminal if standard input and output both are one. exec
exits with the command's status, or with 125 for a failure of its own. All that
the command has started ends with it, and it ends when exec does.`,
		Example:           "  borgcfg exec web/0 -- sh\n  borgcfg exec db -- sh -c 'psql -p $BORG_PORT_PG' < dump.sql",
		SuggestFor:        []string{"ssh", "shell", "attach"},
		ValidArgsFunction: a.completeFirst(a.subjectNames),
		Args: func(verb *cobra.Command, args []string) error {
			switch dash := verb.ArgsLenAtDash(); {
			case len(args) == 0 || dash == 0:
				return errors.New("missing TASK")
			case len(args) == 1:
				return fmt.Errorf("missing COMMAND: for a shell, write exec %s -- sh", args[0])
			case dash > 1:
				return errors.New("exec takes one TASK before --")
			}
			return cell.CheckArgv(args[1:])
		},
	}
	verb.RunE = a.connected(func(ctx context.Context, args []string) error {
		start := &api.ExecStart{Task: args[0], Argv: args[1:]}
		if onTerminal || !verb.Flags().Changed("tty") && withInput && console.IsTerminal(os.Stdin) && console.IsTerminal(os.Stdout) {
			start.Terminal, start.TerminalType = terminalSize(), cmp.Or(os.Getenv("TERM"), "xterm")
		}
		return a.execute(ctx, start, withInput)
	})
	verb.Flags().BoolVarP(&onTerminal, "tty", "t", false, "give the command a terminal, or with --tty=false none, whatever exec has")
	verb.Flags().BoolVarP(&withInput, "stdin", "i", true, "pass on standard input; --stdin=false leaves it unread")
	return verb
}

func (a *app) execute(interrupted context.Context, start *api.ExecStart, withInput bool) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)
	ctx, hangUp := context.WithCancel(context.WithoutCancel(interrupted))
	defer hangUp()
	disarm := context.AfterFunc(interrupted, hangUp) // Until the command runs, there is nobody to pass Ctrl-C to.
	command, err := a.session.Exec(ctx, start)
	if disarm(); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if start.Terminal != nil && console.IsTerminal(os.Stdin) && withInput {
		before, err := term.MakeRaw(int(os.Stdin.Fd()))
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), before) }()
	}
	if withInput {
		go command.Feed(os.Stdin)
	} else {
		command.Send(&api.ExecRequest{CloseStdin: true})
	}
	if start.Terminal != nil {
		go followSize(ctx, command, start.Terminal)
	}
	go passOnSignals(ctx, command, signals, hangUp)
	switch end, err := command.Wait(); {
	case err != nil:
		return cmp.Or(ctx.Err(), err)
	case end.Code == notFoundCode && end.Reason != "" && len(start.Argv) == 1 && strings.Contains(start.Argv[0], " "):
		return taskStatus{exit.Errorf(notFoundCode, "%s\nFor a shell command: borgcfg exec %s -- sh -c '...'", end.Reason, start.Task)}
	case end.Code != 0:
		return taskStatus{exit.Errorf(int(end.Code), "%s", end.Reason)}
	}
	return nil
}

// passOnSignals lets the command handle the first Ctrl-C. Any other signal hangs up, which kills it.
func passOnSignals(ctx context.Context, command *operate.Execution, signals <-chan os.Signal, hangUp func()) {
	for first := true; ; first = false {
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			if received != os.Interrupt || !first {
				hangUp()
				return
			}
			go command.Send(&api.ExecRequest{Interrupt: true}) // It may have to wait behind input that the command does not read.
		}
	}
}

func followSize(ctx context.Context, command *operate.Execution, size *api.TerminalSize) {
	for tick := time.Tick(resizeInterval); ctx.Err() == nil; <-tick {
		if now := terminalSize(); now.Rows != size.Rows || now.Columns != size.Columns {
			size = now
			command.Send(&api.ExecRequest{Resize: size})
		}
	}
}

func terminalSize() *api.TerminalSize {
	for _, file := range []*os.File{os.Stdout, os.Stdin, os.Stderr} {
		if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && rows > 0 {
			return &api.TerminalSize{Rows: uint32(rows), Columns: uint32(columns)}
		}
	}
	return &api.TerminalSize{Rows: 24, Columns: 80}
}
