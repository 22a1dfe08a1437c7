package state

import (
	"crypto/subtle"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/identity"
)

// The kinds of token.
const (
	MachineToken = "machine"
	MasterToken  = "master"
	MetricsToken = "metrics"
	LoginToken   = "login"
)

// CreateToken records a token, unless it is there already. Only a login token or an api token has a user.
func (tx *Tx) CreateToken(token identity.Token, kind, user string, ttl time.Duration) *Token {
	if tx.tokens[token.ID()] == nil {
		tx.put((&Token{Id: token.ID(), Kind: kind, User: user, Digest: token.Digest(), Creator: tx.actor, ExpiresMs: tx.now + ttl.Milliseconds()}).record())
		tx.logToken("created", tx.tokens[token.ID()])
	}
	return tx.tokens[token.ID()]
}

// RevokeToken ends a token. What was enrolled with it stays.
func (tx *Tx) RevokeToken(id string) error {
	token := tx.tokens[id]
	if token == nil {
		return status.Errorf(codes.NotFound, "there is no token with the id %q", id)
	}
	tx.remove(token.record())
	tx.logToken("revoked", token)
	return nil
}

// CheckToken returns the record of a token that is valid and of the right kind.
func (c *Cell) CheckToken(text, kind string, now time.Time) (*Token, error) {
	shown, err := identity.ParseToken(text)
	if err != nil {
		return nil, status.Error(codes.PermissionDenied, err.Error())
	}
	token := c.tokens[shown.ID()]
	switch {
	case token == nil || subtle.ConstantTimeCompare(token.Digest, shown.Digest()) != 1 || now.UnixMilli() >= token.ExpiresMs:
		who, command := "an admin", "token create "+kind
		switch kind {
		case LoginToken:
			command = "user add NAME"
		case APIToken:
			who = "its user"
		}
		return nil, status.Errorf(codes.PermissionDenied, "the token has expired or was revoked: %s makes another with `borgcfg %s`", who, command)
	case token.Kind != kind:
		return nil, status.Errorf(codes.PermissionDenied, "that token's kind is %s, and %s is needed", token.Kind, kind)
	}
	return token, nil
}

// Tokens returns the tokens by id.
func (c *Cell) Tokens() []*Token { return sortedValues(c.tokens) }
