package client

import (
	"context"

	"borgcell/cell/api"
	"borgcell/cell/identity"
)

// Open connects with the credentials from a file, and keeps the masters' addresses there up to date. New handshakes show the keyring's latest certificate.
func Open(path string, credentials *identity.Credentials) (*Conn, *identity.Keyring, error) {
	connection, keyring, err := connect(credentials)
	if err == nil {
		connection.OnLearn(func(masters []string) {
			_ = UpdateCredentials(path, func(saved *identity.Credentials) { saved.Masters = masters }) // A file that cannot be written learns them anew each time.
		})
	}
	return connection, keyring, err
}

// Renew puts a new certificate in a keyring, and in the file that it came from with that key.
func Renew(ctx context.Context, master api.MasterClient, path, key string, keyring *identity.Keyring) error {
	reply, err := master.Renew(ctx, &api.RenewRequest{PublicKey: keyring.Certificate().RawSubjectPublicKeyInfo})
	if err != nil {
		return err
	}
	return keyring.Replace(reply.Certificate, func() error { return StoreCertificate(path, key, reply.Certificate) })
}
