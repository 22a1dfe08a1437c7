package identity

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"

	"borgcell/cell/durable"
)

// Credentials is all that a user or machine needs to reach its cell. It is stored as JSON.
type Credentials struct {
	Cell    string   `json:"cell"`
	Masters []string `json:"masters"`
	// These three are PEM.
	CA          string `json:"ca"`
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// LoadCredentials reads a file that Save wrote.
func LoadCredentials(path string) (*Credentials, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var credentials Credentials
	if err := json.Unmarshal(data, &credentials); err != nil {
		return nil, fmt.Errorf("%s is not a credentials file: %w", path, err)
	}
	return &credentials, nil
}

// Save replaces the file at path, which only its owner can then read.
func (c *Credentials) Save(path string) error {
	data, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(path, append(data, '\n'), 0o600)
}

// Keyring is parsed credentials.
type Keyring struct {
	// Self is whom the credentials speak for.
	Self  Identity
	pair  tls.Certificate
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
	return &Keyring{Self: Of(pair.Leaf), pair: pair, ca: ca.Bytes, roots: roots}, nil
}

func (k *Keyring) config() *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{k.pair},
		RootCAs:                k.roots,
		ClientCAs:              k.roots,
		SessionTicketsDisabled: true,
	}
}

// ToMaster is for dialling any master of the cell.
func (k *Keyring) ToMaster() *tls.Config {
	config := k.config()
	config.VerifyConnection = expect(Master, "")
	config.ServerName = MasterServerName
	return config
}

// ToMachine is for dialling the machine of that name which holds that key.
func (k *Keyring) ToMachine(name, keyID string) *tls.Config {
	config := k.config()
	config.VerifyConnection = expect(Machine, keyID)
	config.ServerName = name + MachineServerSuffix
	return config
}

// AsMachine is for a borglet's listener, which only masters get past.
func (k *Keyring) AsMachine() *tls.Config {
	config := k.config()
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.VerifyConnection = expect(Master, "")
	return config
}

// AsMaster is for a master's listeners. A caller may have a token in place of
// a certificate, so the CA is sent along for it to check against the token's pin.
func (k *Keyring) AsMaster() *tls.Config {
	config := k.config()
	config.ClientAuth = tls.VerifyClientCertIfGiven
	config.Certificates[0].Certificate = [][]byte{k.pair.Leaf.Raw, k.ca}
	return config
}

// expect runs after the peer's chain has been verified.
func expect(kind Kind, keyID string) func(tls.ConnectionState) error {
	return func(connection tls.ConnectionState) error {
		switch who := Of(connection.PeerCertificates[0]); {
		case who.Kind != kind:
			return fmt.Errorf("the peer is %s %s, not a %s", who.Kind, who.Name, kind)
		case keyID != "" && who.KeyID != keyID:
			return fmt.Errorf("the peer does not hold the key that %s enrolled with", who.Name)
		}
		return nil
	}
}
