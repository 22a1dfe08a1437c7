package identity

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"borgcell/cell/identity/identitytest"
)

func stored() error { return nil }

// expiredIn returns a cell, and a maker of its keyrings whose certificates ended years ago.
func expiredIn(t *testing.T) (*Authority, func(Kind, string) *Keyring) {
	data := must(NewAuthority("test"))
	authority := must(LoadAuthority(data))
	return authority, func(kind Kind, name string) *Keyring {
		credentials := must(authority.Issue(kind, name, "192.0.2.1"))
		credentials.Certificate = identitytest.Expiring(t, data, credentials.Certificate, time.Now().Add(-3*Lifetime))
		return must(credentials.Keyring())
	}
}

func TestOnlyAMachineIsKnownByAnExpiredCertificate(t *testing.T) {
	ours, expired := expiredIn(t)
	_, foreign := expiredIn(t)
	master, machine, old := keyring(ours, Master, "m"), keyring(ours, Machine, "box"), expired(Machine, "box")
	if seen, err := handshake(t, old.ToMaster(), master.AsMaster()); err != nil || seen != old.Self {
		t.Errorf("an old machine is seen as %v, %v", seen, err)
	}
	if _, err := handshake(t, master.ToMachine("box", old.Self.KeyID), old.AsMachine()); err != nil {
		t.Errorf("an old machine cannot be dialled: %v", err)
	}
	stranger := foreign(Machine, "box").ToMaster()
	stranger.RootCAs = master.roots
	for name, c := range map[string][2]*tls.Config{
		"an old user to a master":       {expired(User, "ann").ToMaster(), master.AsMaster()},
		"an old master to a master":     {expired(Master, "m").ToMaster(), master.AsMaster()},
		"an old master to a machine":    {expired(Master, "m").ToMachine("box", machine.Self.KeyID), machine.AsMachine()},
		"a machine to an old master":    {machine.ToMaster(), expired(Master, "m").AsMaster()},
		"a token to an old master":      {NewToken(ours, nil).ToMaster(), expired(Master, "m").AsMaster()},
		"a master to another old key":   {master.ToMachine("box", machine.Self.KeyID), old.AsMachine()},
		"another cell's old machine in": {stranger, master.AsMaster()},
	} {
		if _, err := handshake(t, c[0], c[1]); err == nil {
			t.Errorf("%s: connected", name)
		}
	}
}

func TestARenewalReachesConfigurationsThatAreInUse(t *testing.T) {
	ours, expired := expiredIn(t)
	master, machine := expired(Master, "m"), keyring(ours, Machine, "box")
	listening, dialling := master.AsMaster(), master.ToMachine("box", machine.Self.KeyID)
	if !RenewalDue(master.Certificate().NotAfter) {
		t.Error("an expired certificate is not due")
	}
	if err := master.Replace(must(ours.Renew(master.Certificate())), stored); err != nil {
		t.Fatal(err)
	}
	_, asServer := handshake(t, machine.ToMaster(), listening)
	_, asClient := handshake(t, dialling, machine.AsMachine())
	if err := errors.Join(asServer, asClient, master.Certificate().VerifyHostname("192.0.2.1")); err != nil {
		t.Error(err)
	}
	if end := master.Certificate().NotAfter; RenewalDue(end.Add(-Lifetime/4)) || !RenewalDue(end.Add(-Lifetime/3)) {
		t.Errorf("a certificate that ends at %v is not due after a third of a year", end)
	}
}

func TestAKeyringTakesOnlyItsOwnCertificateAndOnlyOnceStored(t *testing.T) {
	ours, theirs := newCell(), newCell()
	machine := keyring(ours, Machine, "box")
	before := machine.Certificate()
	for name, certificate := range map[string]string{
		"no certificate": "hello",
		"another key's":  must(ours.Issue(Machine, "box")).Certificate,
		"another name's": must(ours.Certify(Machine, "other", before.RawSubjectPublicKeyInfo)),
		"another cell's": must(theirs.Certify(Machine, "box", before.RawSubjectPublicKeyInfo)),
	} {
		if machine.Replace(certificate, stored) == nil {
			t.Errorf("it took %s", name)
		}
	}
	full := errors.New("the disk is full")
	if err := machine.Replace(must(ours.Renew(before)), func() error { return full }); !errors.Is(err, full) || machine.Certificate() != before {
		t.Errorf("a certificate that was not stored gave %v", err)
	}
	if _, err := theirs.Renew(before); err == nil {
		t.Error("another cell renewed it")
	}
}

func TestAClockThatIsDecadesBehindRefusesNoCertificate(t *testing.T) {
	ours := newCell()
	master, machine, token := keyring(ours, Master, "m"), keyring(ours, Machine, "box"), NewToken(ours, nil)
	synctest.Test(t, func(t *testing.T) { // Its clock begins in 2000.
		for name, c := range map[string][2]*tls.Config{
			"enrolling":   {token.ToMaster(), master.AsMaster()},
			"registering": {machine.ToMaster(), master.AsMaster()},
			"polling":     {master.ToMachine("box", machine.Self.KeyID), machine.AsMachine()},
		} {
			near, far := net.Pipe()
			accepted := make(chan error)
			go func() { accepted <- tls.Server(far, c[1]).HandshakeContext(t.Context()) }()
			if err := errors.Join(tls.Client(near, c[0]).HandshakeContext(t.Context()), near.Close(), <-accepted); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}
