package client

import (
	"errors"

	"borgcell/cell/identity"
)

// Connect is Dial for the holder of credentials.
func Connect(credentials *identity.Credentials) (*Conn, error) {
	connection, _, err := connect(credentials)
	return connection, err
}

func connect(credentials *identity.Credentials) (*Conn, *identity.Keyring, error) {
	keyring, err := credentials.Keyring()
	if err != nil {
		return nil, nil, err
	}
	if len(credentials.Masters) == 0 {
		return nil, nil, errors.New("the credentials name no master")
	}
	connection, err := Dial(credentials.Masters, keyring.ToMaster())
	return connection, keyring, err
}
