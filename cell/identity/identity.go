// Package identity says who is at the other end of a connection: the cell's
// certificate authority, the credentials it issues, and join tokens.
package identity

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// Kind is the sort of party that a certificate speaks for.
type Kind string

// The kinds.
const (
	Master  Kind = "master"
	Machine Kind = "machine"
	User    Kind = "user"
	// Task is one placement of a job that asks for credentials: see TaskName.
	Task Kind = "task"
	// Operator is somebody on a master's machine, who has used the CA's key to certify themselves.
	Operator Kind = "operator"
)

// Identity is what a verified certificate says. Whether the cell still honours
// that key is a matter of its state.
type Identity struct {
	Kind  Kind
	Name  string
	KeyID string
}

// Of reads the identity from a certificate that the cell's CA signed.
func Of(certificate *x509.Certificate) Identity {
	who := Identity{Name: certificate.Subject.CommonName, KeyID: KeyID(certificate.RawSubjectPublicKeyInfo)}
	if units := certificate.Subject.OrganizationalUnit; len(units) == 1 {
		who.Kind = Kind(units[0])
	}
	return who
}

// Caller returns who made a gRPC call, or the zero Identity if they showed no certificate.
func Caller(ctx context.Context) Identity {
	if from, ok := peer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
			return Of(info.State.VerifiedChains[0][0])
		}
	}
	return Identity{}
}

// KeyID names a public key in PKIX form.
func KeyID(publicKey []byte) string {
	sum := sha256.Sum256(publicKey)
	return hex.EncodeToString(sum[:16])
}

// Servers are verified under names that do not depend on their addresses.
const (
	// MasterServerName is in every master's certificate.
	MasterServerName = "borgmaster"
	// MachineServerSuffix follows a machine's name in its certificate.
	MachineServerSuffix = ".machine.borg"
)
