package main

import (
	"errors"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"borgcell/cell/api"
	"borgcell/cell/identity"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"borgcfg": main}) }

// TestScripts covers what needs no cell.
func TestScripts(t *testing.T) {
	examples, err := filepath.Abs("../../docs/examples")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("EXAMPLES", examples)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "master-is": masterIs},
	})
}

// exits STATUS COMMAND... is exec for a command that must fail with that status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if failed, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(failed.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// master-is absent|silent|foreign sets BORG_CONFIG to credentials whose master, at $ADDRESS, is so.
func masterIs(ts *testscript.TestScript, _ bool, args []string) {
	issue := func(kind identity.Kind) *identity.Credentials {
		data, err := identity.NewAuthority("test")
		ts.Check(err)
		authority, err := identity.LoadAuthority(data)
		ts.Check(err)
		credentials, err := authority.Issue(kind, "ann")
		ts.Check(err)
		return credentials
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	ts.Defer(func() { listener.Close() })
	address := listener.Addr().String()
	switch args[0] {
	case "absent":
		// The near end of a connection holds a port on which nothing else can come to listen.
		holder, err := net.Dial("tcp", address)
		ts.Check(err)
		ts.Defer(func() { holder.Close() })
		address = holder.LocalAddr().String()
	case "foreign":
		keyring, err := issue(identity.Master).Keyring()
		ts.Check(err)
		server := api.NewServer(keyring.AsMaster())
		ts.Defer(server.Stop)
		go server.Serve(listener) //nolint:errcheck // It ends with the test.
	}
	user := issue(identity.User)
	user.Masters = []string{address}
	ts.Check(user.Save(ts.MkAbs("user.json")))
	ts.Setenv("BORG_CONFIG", ts.MkAbs("user.json"))
	ts.Setenv("ADDRESS", address)
}
