package identity

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"strings"
)

const (
	tokenPrefix = "borg1_"
	secretSize  = 16
)

// Token lets its bearer find a cell, recognise it and prove an invitation.
type Token struct {
	Masters []string
	CAHash  [sha256.Size]byte
	Secret  [secretSize]byte
	// Incarnation tells a restored cell from the one that it was, which has the same CA.
	Incarnation uint64
}

// NewToken makes a token with a fresh secret.
func NewToken(authority *Authority, masters []string) Token {
	return DeriveToken(authority, masters, rand.Text())
}

// DeriveToken makes the same token for the same seed, so that a request for
// one can be retried although the cell stores no secret.
func DeriveToken(authority *Authority, masters []string, seed string) Token {
	mac := hmac.New(sha256.New, authority.tokenKey[:])
	mac.Write([]byte(seed))
	return Token{Masters: masters, CAHash: authority.Hash(), Secret: [secretSize]byte(mac.Sum(nil))}
}

// Digest is what the cell stores, from which the secret cannot be had.
func (t Token) Digest() []byte {
	sum := sha256.Sum256(t.Secret[:])
	return sum[:]
}

// ID names the token in public.
func (t Token) ID() string { return hex.EncodeToString(t.Digest()[:6]) }

// String writes the token as one word. It ends in a checksum, so that a token
// cut short in copying is told from one that the cell refuses.
func (t Token) String() string {
	data := append(binary.AppendUvarint(append(t.CAHash[:], t.Secret[:]...), t.Incarnation), strings.Join(t.Masters, ",")...)
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(data)
}

// decodeToken reads what follows the prefix.
func decodeToken(encoded string) (Token, bool) {
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	end := len(data) - crc32.Size
	if err != nil || end <= sha256.Size+secretSize || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return Token{}, false
	}
	incarnation, size := binary.Uvarint(data[sha256.Size+secretSize : end])
	return Token{
		Incarnation: incarnation,
		CAHash:      [sha256.Size]byte(data),
		Secret:      [secretSize]byte(data[sha256.Size:]),
		Masters:     strings.Split(string(data[sha256.Size+secretSize+max(size, 0):end]), ","),
	}, true
}

// ToMaster is for dialling a master with no more to go on than the token.
func (t Token) ToMaster() *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		ServerName:         MasterServerName,
		InsecureSkipVerify: true, // VerifyConnection verifies the chain, against the pinned CA.
		VerifyConnection: func(connection tls.ConnectionState) error {
			chain := connection.PeerCertificates
			ca := chain[len(chain)-1]
			if sha256.Sum256(ca.Raw) != t.CAHash {
				return errors.New("the master there belongs to another cell than the token")
			}
			roots := x509.NewCertPool()
			roots.AddCert(ca)
			if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: MasterServerName}); err != nil {
				return err
			}
			return expect(Master, "")(connection)
		},
	}
}
