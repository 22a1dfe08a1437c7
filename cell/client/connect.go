package client

import (
	"errors"

	"google.golang.org/grpc"

	"borgcell/cell/identity"
)

// Connect is Dial for the holder of credentials.
func Connect(credentials *identity.Credentials) (*grpc.ClientConn, error) {
	keyring, err := credentials.Keyring()
	if err != nil {
		return nil, err
	}
	if len(credentials.Masters) == 0 {
		return nil, errors.New("the credentials name no master")
	}
	return Dial(credentials.Masters, keyring.ToMaster())
}
