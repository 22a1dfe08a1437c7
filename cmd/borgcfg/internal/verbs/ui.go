package verbs

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/relay"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

// usualRelay is the same for everybody, so that colleagues can pass URLs around.
const usualRelay = "127.0.0.1:7780"

func (a *app) ui() *cobra.Command {
	var relayed, direct bool
	verb := &cobra.Command{
		Use:   "ui [JOB]",
		Short: "Open Sigma, the web UI, in a browser",
		Long: `Open Sigma, the web UI, in a browser, and print the link. It logs in one browser,
within two minutes, for 12 hours. Sigma shows what you may see, and changes nothing.

Browsers do not know the cell's CA. So at a terminal on a desktop this command stays,
and relays Sigma to ` + usualRelay + `: there is no warning, and any master will do.
Elsewhere it gives a link straight to a master, and exits. BROWSER names the browser.`,
		Example:           "  borgcfg ui\n  borgcfg ui web/3\n  borgcfg ui --direct",
		SuggestFor:        []string{"sigma", "dashboard", "web", "open"},
		Args:              takes(0, subjectOperand),
		ValidArgsFunction: a.completeFirst(a.subjectNames),
		RunE: does(func(ctx context.Context, args []string) error {
			if relayed && direct {
				return exit.Errorf(exit.Usage, "choose one of --relay and --direct")
			}
			if err := a.connect(); err != nil {
				return err
			}
			path, err := a.pathInSigma(ctx, args)
			if err != nil {
				return err
			}
			return a.openSigma(ctx, path, relayed || !direct && a.console.CanAsk() && browserCommand() != nil)
		}),
	}
	verb.Flags().BoolVar(&relayed, "relay", false, "stay, and relay Sigma to this computer")
	verb.Flags().BoolVar(&direct, "direct", false, "link straight to a master, and exit")
	return verb
}

func (a *app) pathInSigma(ctx context.Context, args []string) (string, error) {
	if len(args) == 0 {
		return "/", nil
	}
	name, err := cell.ParseName(args[0], a.user)
	if err != nil {
		return "", exit.With(exit.Usage, err)
	}
	if _, err = a.session.Job(ctx, name.JobName()); name.IsTask {
		return "/jobs/" + cell.TaskName(name.JobName(), name.Index), err
	}
	return "/jobs/" + name.JobName(), err
}

func (a *app) openSigma(ctx context.Context, path string, relayed bool) error {
	described, err := a.describe(ctx)
	if err != nil {
		return err
	}
	var addresses []string
	for _, master := range described.Masters {
		addresses = append(addresses, master.HttpAddress)
	}
	masters := relay.To(addresses, a.keyring)
	address, fingerprint, err := masters.Find(ctx)
	if err != nil {
		return exit.Errorf(exit.Unreachable, "cannot reach Sigma, whose port is one above that of the API: %v", err)
	}
	link, err := operate.Call(ctx, a.session, a.session.Master.CreateLink, &api.CreateLinkRequest{RequestId: operate.NewRequestID()})
	if err != nil {
		return err
	}
	login := "/login" + path + "#" + link.Secret
	if !relayed {
		a.showLink("https://" + address + login)
		a.console.Say("A browser warns of the cell's own CA. Go on if the certificate's SHA-256 fingerprint is")
		a.console.Say("  %x", fingerprint)
		a.console.Say("`borgcfg ui --relay` checks that for you, and spares you the warning.")
		return nil
	}
	listener, err := net.Listen("tcp", usualRelay)
	if err != nil {
		if listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return err
		}
	}
	a.showLink("http://" + listener.Addr().String() + login)
	a.console.Say("Relaying Sigma of the cell %s. Ctrl-C ends that, and logs the browser out.", described.Cell)
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP) // Closing the terminal logs out too.
	defer stop()
	return masters.Serve(ctx, listener, func() { a.endSession(link.Id) })
}

// endSession keeps the session from whoever listens on the relay's port next, to whom an open tab would send it.
func (a *app) endSession(id string) {
	ctx, cancel := operate.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if _, err := operate.Call(ctx, a.session, a.session.Master.EndSession, &api.EndSessionRequest{RequestId: operate.NewRequestID(), Id: id}); err != nil {
		a.console.Say("Could not end the session, so close Sigma's tabs: %v", err)
	}
}

func (a *app) showLink(link string) {
	fmt.Fprintln(a.console.Out, link)
	if command := browserCommand(); command == nil {
		a.console.Say("Paste that link into a browser. It works once, within two minutes.")
	} else if err := exec.Command(command[0], append(command[1:], link)...).Start(); err != nil {
		a.console.Say("Paste that link into a browser, since none could be started: %v", err)
	}
}

// browserCommand returns what opens a URL, or nil where there is no desktop.
func browserCommand() []string {
	switch {
	case os.Getenv("BROWSER") != "":
		return []string{os.Getenv("BROWSER")}
	case os.Getenv("SSH_CONNECTION") != "":
		return nil
	case runtime.GOOS == "darwin":
		return []string{"open"}
	case runtime.GOOS == "windows":
		return []string{"rundll32", "url.dll,FileProtocolHandler"}
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		return []string{"xdg-open"}
	}
	return nil
}
