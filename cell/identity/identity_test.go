package identity

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCell() *Authority { return must(LoadAuthority(must(NewAuthority("test")))) }

func keyring(authority *Authority, kind Kind, name string) *Keyring {
	return must(must(authority.Issue(kind, name)).Keyring())
}

// handshake returns whom the server saw, and what went wrong on either side.
func handshake(t *testing.T, client, server *tls.Config) (Identity, error) {
	listener := must(tls.Listen("tcp", "127.0.0.1:0", server))
	defer listener.Close()
	dialled := make(chan error, 1)
	raw := must(net.Dial("tcp", listener.Addr().String()))
	defer raw.Close()
	go func() { dialled <- tls.Client(raw, client).HandshakeContext(t.Context()) }()
	accepted := must(listener.Accept()).(*tls.Conn)
	defer accepted.Close()
	if err := errors.Join(accepted.HandshakeContext(t.Context()), <-dialled); err != nil {
		return Identity{}, err
	}
	if chains := accepted.ConnectionState().VerifiedChains; len(chains) > 0 {
		return Of(chains[0][0]), nil
	}
	return Identity{}, nil
}

func TestOnlyTheRightPartiesConnect(t *testing.T) {
	ours, theirs := newCell(), newCell()
	master, machine, user := keyring(ours, Master, "m"), keyring(ours, Machine, "box"), keyring(ours, User, "ann")
	foreignMaster := keyring(theirs, Master, "m")
	foreignUser := keyring(theirs, User, "ann").ToMaster()
	foreignUser.RootCAs = user.roots

	for name, c := range map[string]struct {
		client, server *tls.Config
		seen           Identity
	}{
		"a user to a master":    {user.ToMaster(), master.AsMaster(), user.Self},
		"a machine to a master": {machine.ToMaster(), master.AsMaster(), machine.Self},
		"a master to a machine": {master.ToMachine("box", machine.Self.KeyID), machine.AsMachine(), master.Self},
		"a token to a master":   {NewToken(ours, nil).ToMaster(), master.AsMaster(), Identity{}},
	} {
		if seen, err := handshake(t, c.client, c.server); err != nil || seen != c.seen {
			t.Errorf("%s: seen as %v, %v", name, seen, err)
		}
	}
	for name, c := range map[string][2]*tls.Config{
		"a user to another cell":          {user.ToMaster(), foreignMaster.AsMaster()},
		"a token to another cell":         {NewToken(ours, nil).ToMaster(), foreignMaster.AsMaster()},
		"a user to a machine as master":   {user.ToMaster(), machine.AsMaster()},
		"a token to a machine as master":  {NewToken(ours, nil).ToMaster(), machine.AsMaster()},
		"a user to a machine":             {user.ToMachine("box", ""), machine.AsMachine()},
		"a master to the wrong machine":   {master.ToMachine("other", ""), machine.AsMachine()},
		"a master to a machine's old key": {master.ToMachine("box", machine.Self.KeyID), keyring(ours, Machine, "box").AsMachine()},
	} {
		if _, err := handshake(t, c[0], c[1]); err == nil {
			t.Errorf("%s: connected", name)
		}
	}
	if seen, _ := handshake(t, foreignUser, master.AsMaster()); seen != (Identity{}) {
		t.Errorf("another cell's user is seen as %v", seen)
	}
}

func TestTokensSurviveCopying(t *testing.T) {
	token := NewToken(newCell(), []string{"10.0.0.1:7700", "[::1]:7700"})
	text := token.String()
	for _, copied := range []string{text, " " + text + "\r\n", `"` + text + `"`, "\ufeff" + text, text[:40] + "\n  " + text[40:]} {
		if got, err := ParseToken(copied); err != nil || !reflect.DeepEqual(got, token) {
			t.Errorf("%q gives %v, %v", copied, got, err)
		}
	}
	for length := range len(text) {
		if _, err := ParseToken(text[:length]); err == nil {
			t.Errorf("the first %d characters pass as a token", length)
		}
	}
}

func TestCredentialsAreSavedPrivately(t *testing.T) {
	path := filepath.Join(t.TempDir(), "admin.json")
	saved := must(newCell().Issue(User, "ann"))
	if err := saved.Save(path); err != nil {
		t.Fatal(err)
	}
	if loaded := must(LoadCredentials(path)); !reflect.DeepEqual(loaded, saved) {
		t.Errorf("loaded %v", loaded)
	}
	if mode := must(os.Stat(path)).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the mode is %v", mode)
	}
	saved.CA = ""
	if _, err := saved.Keyring(); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("credentials with no CA give %v", err)
	}
}
