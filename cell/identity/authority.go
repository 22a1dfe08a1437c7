package identity

import (
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

// Lifetime is how long a certificate lasts. The CA's has no end.
const Lifetime = 365 * 24 * time.Hour

var (
	// Certificates are valid from the earliest time that a clock can show, so that one that is behind refuses none.
	longAgo = time.Unix(0, 0)
	// never is how RFC 5280 says that a certificate does not expire.
	never = time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)
)

// RenewalDue reports whether a certificate that expires then has spent a third of its life.
func RenewalDue(expires time.Time) bool { return time.Until(expires) < Lifetime-Lifetime/3 }

// Key is a private key that has not left the party that made it.
type Key struct {
	PEM string
	// Public is its public half, in PKIX form.
	Public  []byte
	private *ecdsa.PrivateKey
}

// NewKey makes a key.
func NewKey() (Key, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Key{}, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return Key{}, err
	}
	public, err := x509.MarshalPKIXPublicKey(&private.PublicKey)
	return Key{PEM: encodePEM("PRIVATE KEY", der), Public: public, private: private}, err
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// Authority is a cell's certificate authority.
type Authority struct {
	pair     tls.Certificate
	tokenKey [sha256.Size]byte
	secrets  cipher.AEAD
}

// NewAuthority makes the CA of a new cell, and returns it as LoadAuthority reads it.
func NewAuthority(cellName string) ([]byte, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Borgcell CA", Organization: []string{cellName}},
		NotBefore:             longAgo,
		NotAfter:              never,
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.private.PublicKey, key.private)
	return []byte(encodePEM("CERTIFICATE", der) + key.PEM), err
}

// LoadAuthority reads a CA's certificate and key from PEM.
func LoadAuthority(data []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, fmt.Errorf("reading the cell's CA: %w", err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	secrets, err := secretsCipher(key)
	return &Authority{pair: pair, tokenKey: sha256.Sum256(append(key, "tokens"...)), secrets: secrets}, err
}

// PEM returns the CA's certificate.
func (a *Authority) PEM() string { return encodePEM("CERTIFICATE", a.pair.Leaf.Raw) }

// Hash returns what tokens pin.
func (a *Authority) Hash() [sha256.Size]byte { return sha256.Sum256(a.pair.Leaf.Raw) }

// Certify signs a certificate for a public key in PKIX form. A master's is also good for hosts.
func (a *Authority) Certify(kind Kind, name string, publicKey []byte, hosts ...string) (string, error) {
	public, err := x509.ParsePKIXPublicKey(publicKey)
	if err != nil {
		return "", fmt.Errorf("reading the public key: %w", err)
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name, OrganizationalUnit: []string{string(kind)}},
		NotBefore:   longAgo,
		NotAfter:    time.Now().Add(Lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	switch kind {
	case Master:
		template.DNSNames = []string{MasterServerName}
	case Machine:
		template.DNSNames = []string{name + MachineServerSuffix}
	}
	if kind == Master || kind == Machine {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.pair.Leaf, public, a.pair.PrivateKey)
	return encodePEM("CERTIFICATE", der), err
}

// Renew signs a certificate that says the same as an earlier one of this CA, which may have expired.
func (a *Authority) Renew(old *x509.Certificate) (string, error) {
	if err := old.CheckSignatureFrom(a.pair.Leaf); err != nil {
		return "", fmt.Errorf("the certificate is not of this cell: %w", err)
	}
	template := *old
	template.SerialNumber, template.NotAfter = nil, time.Now().Add(Lifetime)
	der, err := x509.CreateCertificate(rand.Reader, &template, a.pair.Leaf, old.PublicKey, a.pair.PrivateKey)
	return encodePEM("CERTIFICATE", der), err
}

// Issue makes a key and certifies it. The caller fills in the cell and its masters.
func (a *Authority) Issue(kind Kind, name string, hosts ...string) (*Credentials, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	certificate, err := a.Certify(kind, name, key.Public, hosts...)
	return &Credentials{CA: a.PEM(), Certificate: certificate, Key: key.PEM}, err
}
