package client

import (
	"errors"

	"borgcell/cell/identity"
)

// Connect is Dial for the holder of credentials.
func Connect(credentials *identity.Credentials) (*Conn, error) {
	keyring, err := credentials.Keyring()
	if err != nil {
		return nil, err
	}
	if len(credentials.Masters) == 0 {
		return nil, errors.New("the credentials name no master")
	}
	return Dial(credentials.Masters, keyring.ToMaster())
}
