//go:build linux

package borglet

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"borgcell/borglet/borglettest"
	"borgcell/borglet/isolate"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
)

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("got %v, want an error with %q", err, phrase)
	}
}

func TestNoCallWorksWithoutAMastersCertificate(t *testing.T) {
	r := started(t)
	secret, intruder := r.batch("echo secret"), r.batch("true")
	r.run(secret)
	machine := r.master.Machine(machineName)
	for name, keyring := range map[string]*identity.Keyring{
		"no certificate":        nil,
		"a user's":              r.master.Issue(t, identity.User, "ada"),
		"another machine's":     r.master.Issue(t, identity.Machine, "other"),
		"another cell's master": borglettest.NewMaster(t).Issue(t, identity.Master, "master"),
	} {
		config := r.master.TLS(machine)
		config.GetClientCertificate = func(asked *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if keyring == nil {
				return &tls.Certificate{}, nil
			}
			return keyring.ToMaster().GetClientCertificate(asked)
		}
		connection, err := borglettest.Dial(machine, config)
		check(t, err)
		defer connection.Close()
		client := api.NewBorgletClient(connection)
		_, describeErr := client.Describe(t.Context(), &api.DescribeMachineRequest{})
		_, logErr := (&borglettest.Link{Client: client}).ReadLog(&api.ReadLogRequest{PlacementId: secret.Id})
		stream, pollErr := client.Poll(t.Context())
		if pollErr == nil {
			orders := request(intruder)
			orders.Position = &api.Position{Incarnation: 9}
			_ = stream.Send(orders)
			_, pollErr = stream.Recv()
		}
		if describeErr == nil || logErr == nil || pollErr == nil {
			t.Errorf("%s: got %v, %v and %v", name, describeErr, logErr, pollErr)
		}
	}
	if r.Sync(); r.Err() != nil || r.Latest(intruder.Id) != nil {
		t.Errorf("an intruder's orders had an effect: %v, %v", r.Err(), r.Latest(intruder.Id))
	}
}

func TestARestartNeedsNoMasterAndMayChangeEverythingButTheName(t *testing.T) {
	r := started(t)
	before := r.master.Machine(machineName)
	r.down()
	r.master.Down.Store(true)
	r.config = Config{Dir: r.config.Dir, Listen: "127.0.0.1:0", Offer: Offer{Attrs: map[string]string{"zone": "b"}}, TaskPorts: PortRange{100, 200}}
	check(t, r.tryStart())
	r.master.Down.Store(false)
	r.link(r.borglet.Address())
	ram := isolate.Here.MeasureHost().RAM
	info := r.Info()
	if info.Attrs["zone"] != "b" || info.PortHigh != 200 || info.Capacity.RamBytes != ram || r.master.Machine(machineName).KeyID != before.KeyID {
		t.Errorf("the machine is now %v", info)
	}
	r.down()
	r.config.Name = "other"
	wantError(t, r.tryStart(), "cannot be renamed")
}

func TestEnrolmentThatWasCutShortIsFinishedByTheSameCommand(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.master.LoseRegisterReply.Store(true)
	wantError(t, r.tryStart(), "lost")
	r.master.LoseRegisterReply.Store(false)
	r.start()
	r.run(r.batch("true"))
}

func TestATakenNameCanBeChanged(t *testing.T) {
	first := started(t)
	second := newRig(t)
	second.config.Join = first.config.Join
	wantError(t, second.tryStart(), "name is taken")
	second.config.Name = "second"
	check(t, second.tryStart())
}

func TestEnrolmentSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	good := r.config.Join
	r.config.Join = ""
	if err := r.tryStart(); !errors.Is(err, ErrNotEnrolled) {
		t.Errorf("no token gave %v", err)
	}
	r.config.Join = identity.NewToken(r.master.Authority, r.master.Token.Masters).String()
	wantError(t, r.tryStart(), "refuses")

	closed, _ := listenAnywhere(t)
	closed.Close()
	r.config.Join, r.config.Advertise = good, closed.Addr().String()
	wantError(t, r.tryStart(), r.config.Advertise)

	r.config.Advertise = "127.0.0.1"
	r.start().down()
	r.config.Join = borglettest.NewMaster(t).Token.String()
	wantError(t, r.tryStart(), "another cell")
}

func TestAFolderServesOneBorgletOfAFormatThatItKnows(t *testing.T) {
	r := started(t)
	_, err := Start(t.Context(), Config{Dir: r.config.Dir, Listen: r.config.Listen, Logger: slog.New(slog.DiscardHandler)})
	wantError(t, err, "another borglet")

	newer := newRig(t)
	newer.config.Dir = t.TempDir()
	check(t, os.WriteFile(filepath.Join(newer.config.Dir, formatFile), []byte("2\n"), 0o600))
	wantError(t, newer.tryStart(), "newer")
	if entries, _ := os.ReadDir(newer.config.Dir); len(entries) != 1 {
		t.Errorf("the folder now holds %v", entries)
	}

	foreign := newRig(t)
	check(t, os.MkdirAll(filepath.Join(foreign.config.Dir, logsDir, "2024"), 0o700))
	wantError(t, foreign.tryStart(), "not a borglet's folder")
}

func TestDefaultNamesAreValidAndDifferByPort(t *testing.T) {
	for _, c := range []struct {
		host string
		port int
		want string
	}{
		{"Node7.Example.com", api.BorgletPort, "node7.example.com"},
		{"node7", 7711, "node7-7711"},
		{"Ada's_PC", api.BorgletPort, "ada-s-pc"},
		{"", 80, "machine-80"},
		{strings.Repeat("a", 63), 65000, strings.Repeat("a", 57) + "-65000"},
	} {
		wantText(t, defaultName(c.host, c.port), c.want)
		check(t, cell.CheckMachineName(c.want))
	}
}
