package identity

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// Keyring is parsed credentials. The configurations that it makes show its latest certificate.
type Keyring struct {
	// Self is whom the credentials speak for.
	Self  Identity
	pair  atomic.Pointer[tls.Certificate]
	ca    []byte
	roots *x509.CertPool
}

// Keyring parses the credentials.
func (c *Credentials) Keyring() (*Keyring, error) {
	pair, err := tls.X509KeyPair([]byte(c.Certificate), []byte(c.Key))
	if err != nil {
		return nil, fmt.Errorf("the credentials are damaged: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(c.CA)) {
		return nil, errors.New("the credentials are damaged: they hold no CA certificate")
	}
	ca, _ := pem.Decode([]byte(c.CA))
	k := &Keyring{Self: Of(pair.Leaf), ca: ca.Bytes, roots: roots}
	k.pair.Store(&pair)
	return k, nil
}

// Certificate returns the present one.
func (k *Keyring) Certificate() *x509.Certificate { return k.pair.Load().Leaf }

// Replace takes a certificate in PEM, which must be from the same CA and for the same holder
// and key. Once store has succeeded, listeners and diallers show it in new handshakes.
func (k *Keyring) Replace(certificate string, store func() error) error {
	block, _ := pem.Decode([]byte(certificate))
	if block == nil {
		return errors.New("that is not a certificate")
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err == nil {
		_, err = leaf.Verify(x509.VerifyOptions{Roots: k.roots, CurrentTime: longAgo, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	}
	if err != nil {
		return err
	}
	if who := Of(leaf); who != k.Self {
		return fmt.Errorf("the certificate is for %s %s with the key %s", who.Kind, who.Name, who.KeyID)
	}
	if err := store(); err != nil {
		return err
	}
	k.pair.Store(&tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: k.pair.Load().PrivateKey, Leaf: leaf})
	return nil
}

// config leaves the dates to check, which runs after the peer's chain has been verified.
func (k *Keyring) config(check func(tls.ConnectionState) error) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return k.pair.Load(), nil },
		GetClientCertificate:   func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return k.pair.Load(), nil },
		RootCAs:                k.roots,
		ClientCAs:              k.roots,
		SessionTicketsDisabled: true,
		Time:                   func() time.Time { return longAgo },
		VerifyConnection:       check,
	}
}

// ToMaster is for dialling any master of the cell.
func (k *Keyring) ToMaster() *tls.Config {
	config := k.config(expect(Master, ""))
	config.ServerName = MasterServerName
	return config
}

// ToMachine is for dialling the machine of that name which holds that key.
func (k *Keyring) ToMachine(name, keyID string) *tls.Config {
	config := k.config(expect(Machine, keyID))
	config.ServerName = name + MachineServerSuffix
	return config
}

// AsMachine is for a borglet's listener, which only masters get past.
func (k *Keyring) AsMachine() *tls.Config {
	config := k.config(expect(Master, ""))
	config.ClientAuth = tls.RequireAndVerifyClientCert
	return config
}

// AsMaster is for a master's listeners. A caller may have a token in place of
// a certificate, so the CA is sent along for it to check against the token's pin.
func (k *Keyring) AsMaster() *tls.Config {
	config := k.config(checkExpiry)
	config.ClientAuth = tls.VerifyClientCertIfGiven
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair := *k.pair.Load()
		pair.Certificate = [][]byte{pair.Leaf.Raw, k.ca}
		return &pair, nil
	}
	return config
}

func expect(kind Kind, keyID string) func(tls.ConnectionState) error {
	return func(connection tls.ConnectionState) error {
		switch who := Of(connection.PeerCertificates[0]); {
		case who.Kind != kind:
			return fmt.Errorf("the peer is %s %s, not a %s", who.Kind, who.Name, kind)
		case keyID != "" && who.KeyID != keyID:
			return fmt.Errorf("the peer does not hold the key that %s enrolled with", who.Name)
		}
		return checkExpiry(connection)
	}
}

// checkExpiry spares machines. One may have been off for years, has nobody to
// log it in again, and counts only while the cell lists its key. It spares tasks, whose
// programs may read their credentials just once, and which count only while they are placed.
func checkExpiry(connection tls.ConnectionState) error {
	if len(connection.PeerCertificates) == 0 {
		return nil
	}
	leaf := connection.PeerCertificates[0]
	if kind := Of(leaf).Kind; kind != Machine && kind != Task && time.Now().After(leaf.NotAfter) {
		return x509.CertificateInvalidError{Cert: leaf, Reason: x509.Expired, Detail: "it ended on " + leaf.NotAfter.Format(time.DateOnly)}
	}
	return nil
}
