// Package identitytest ages certificates, so that tests need not wait for that.
package identitytest

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"
)

// Expiring returns a certificate signed anew, with another end. The authority is as identity.NewAuthority returns it.
func Expiring(t testing.TB, authority []byte, certificate string, end time.Time) string {
	t.Helper()
	ca, err := tls.X509KeyPair(authority, authority)
	if err != nil {
		t.Fatal(err)
	}
	leaf := Parse(t, certificate)
	leaf.NotAfter = end
	der, err := x509.CreateCertificate(rand.Reader, leaf, ca.Leaf, leaf.PublicKey, ca.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// Parse reads a certificate in PEM.
func Parse(t testing.TB, certificate string) *x509.Certificate {
	t.Helper()
	block, _ := pem.Decode([]byte(certificate))
	if block == nil {
		t.Fatalf("%q is not a certificate", certificate)
		return nil
	}
	parsed, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}
