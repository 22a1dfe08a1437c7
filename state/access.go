package state

import (
	"crypto/subtle"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/identity"
)

// The kinds of token.
const (
	MachineToken = "machine"
	MetricsToken = "metrics"
)

// Found makes an empty cell a named one with a first user.
func (tx *Tx) Found(name string, first identity.Identity) {
	tx.put((&Meta{Name: name, Incarnation: 1}).record())
	tx.put((&User{Name: first.Name, KeyIds: []string{first.KeyID}}).record())
	tx.log(&cell.Event{Kind: "founded", Message: "the cell " + name})
}

// Honours reports whether the holder of a certificate is a present user or machine of the cell.
func (c *Cell) Honours(who identity.Identity) bool {
	switch who.Kind {
	case identity.User:
		return slices.Contains(c.users[who.Name].GetKeyIds(), who.KeyID)
	case identity.Machine:
		m := c.machines[who.Name]
		return m != nil && m.KeyId == who.KeyID
	}
	return false
}

// CreateToken records a token, unless it is there already.
func (tx *Tx) CreateToken(token identity.Token, kind string, ttl time.Duration) *Token {
	if tx.tokens[token.ID()] == nil {
		tx.put((&Token{Id: token.ID(), Kind: kind, Digest: token.Digest(), Creator: tx.actor, ExpiresMs: tx.now + ttl.Milliseconds()}).record())
		tx.log(&cell.Event{Kind: "token", Message: "created " + kind + " token " + token.ID()})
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
	tx.log(&cell.Event{Kind: "token", Message: "revoked " + token.Kind + " token " + id})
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
		return nil, status.Errorf(codes.PermissionDenied, "the token has expired or was revoked: make another with `borgcfg token create %s`", kind)
	case token.Kind != kind:
		return nil, status.Errorf(codes.PermissionDenied, "that is a %s token, and a %s token is needed", token.Kind, kind)
	}
	return token, nil
}

// Tokens returns the tokens by id.
func (c *Cell) Tokens() []*Token {
	return slices.SortedFunc(maps.Values(c.tokens), func(a, b *Token) int { return strings.Compare(a.Id, b.Id) })
}
