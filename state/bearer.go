package state

import (
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/identity"
)

// bearerPrefix and a token's id stand in an identity where a key's id would. That is hexadecimal, so neither passes for the other.
const bearerPrefix = "token:"

// Bearer returns the identity of whoever has shown a user's token. The cell honours it for as long as it keeps the token.
func (t *Token) Bearer() identity.Identity {
	return identity.Identity{Kind: identity.User, Name: t.User, KeyID: bearerPrefix + t.Id}
}

// IsBearer reports whether a user has shown a token, and no certificate.
func IsBearer(who identity.Identity) bool { return strings.HasPrefix(who.KeyID, bearerPrefix) }

func (c *Cell) honoursBearer(who identity.Identity) bool {
	token := c.tokens[strings.TrimPrefix(who.KeyID, bearerPrefix)]
	return token != nil && token.User == who.Name
}

// APIToken is the kind of token with which a user calls the API as themselves.
const APIToken = "api"

const (
	apiTokensPerUser = 100
	maxAPITokenTTL   = 365 * cell.Day
)

// CheckNewToken refuses a token that the caller may not make. Any user may make their own for the API.
func (c *Cell) CheckNewToken(who identity.Identity, kind string, ttl time.Duration) error {
	switch {
	case kind != APIToken:
		return c.RequireAdmin(who.Name)
	case who.Kind != identity.User:
		return status.Error(codes.PermissionDenied, "a task makes no tokens, since they would outlast it")
	case ttl > maxAPITokenTTL:
		return status.Error(codes.InvalidArgument, "an api token lasts at most 365d")
	}
	own := 0
	for _, token := range c.tokens {
		if token.Kind == APIToken && token.User == who.Name {
			own++
		}
	}
	if own >= apiTokensPerUser {
		return status.Errorf(codes.ResourceExhausted, "%s has %d api tokens, which is the most: revoke one from `borgcfg get tokens`", who.Name, own)
	}
	return nil
}

// MayManage reports whether a user may see a token listed, and revoke it: an admin any, and others those that speak for them.
func (c *Cell) MayManage(user string, token *Token) bool {
	return c.RoleOf(user) == Admin || token.User == user && token.Creator == user
}

// RevokeTokenFor is RevokeToken, for a user who may.
func (tx *Tx) RevokeTokenFor(user, id string) error {
	if token := tx.tokens[id]; token != nil && !tx.MayManage(user, token) {
		return status.Errorf(codes.PermissionDenied, "only an admin may revoke that token, which %s did not make", user)
	}
	return tx.RevokeToken(id)
}
