package state

import (
	"strings"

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
