package keeper

import (
	"encoding/gob"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"borgcell/borglet/borglettest"
	"borgcell/borglet/isolate"
)

func TestMain(m *testing.M) {
	RunIfInvoked()
	os.Exit(m.Run())
}

func TestAKeeperThatCannotRunTheNewBinaryGoesOnWithTheOld(t *testing.T) {
	check, home := borglettest.Check, t.TempDir()
	check(t, os.WriteFile(filepath.Join(home, "junk"), []byte("not a program"), 0o755))
	junk, err := os.Open(filepath.Join(home, "junk"))
	check(t, err)
	defer junk.Close()
	t.Chdir(home)

	c := &Conn{}
	check(t, c.startKeeper(Folders{Home: home, Logs: home, Work: "/"}, isolate.Here, &net.UnixAddr{Net: "unix", Name: "socket"}))
	defer c.socket.Close()
	first, err := c.awaitGreeting()
	check(t, err)
	_, _, err = c.socket.WriteMsgUnix([]byte{answerUpgrade}, syscall.UnixRights(int(junk.Fd())), nil)
	check(t, err)
	second, err := c.awaitGreeting()
	check(t, err)
	if second.PID != first.PID || second.Binary != first.Binary || !strings.Contains(second.Problem, "exec format") {
		t.Errorf("it was %v, and is %v", first, second)
	}

	_, err = c.socket.Write([]byte{answerProceed})
	check(t, err)
	check(t, gob.NewEncoder(c.socket).Encode(request{Op: opQuery, Key: Key{Placement: 1}}))
	if event, err := c.Receive(); err != nil || event.Kind != Absent || event.Key.Placement != 1 {
		t.Errorf("it answers %v, %v", event, err)
	}
	check(t, c.socket.Close())
	check(t, c.AwaitExit(30*time.Second))
}
