package identity

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
)

// secretsCipher derives its key from the CA's, which every master has, and which never enters etcd.
func secretsCipher(authorityKey []byte) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, authorityKey, nil, "borgcell secrets", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal encrypts the value of a secret, so that it opens under no other name.
func (a *Authority) Seal(name string, value []byte) []byte {
	return a.secrets.Seal(nil, nil, value, []byte(name))
}

// Open undoes Seal.
func (a *Authority) Open(name string, sealed []byte) ([]byte, error) {
	return a.secrets.Open(nil, nil, sealed, []byte(name))
}
