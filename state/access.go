package state

import (
	"crypto/subtle"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/identity"
)

// The kinds of token.
const (
	MachineToken = "machine"
	MasterToken  = "master"
	MetricsToken = "metrics"
	LoginToken   = "login"
)

// The roles of users.
const (
	Admin  = "admin"
	Member = "user"
	Viewer = "viewer"
	// Scheduler is a Member who may also follow the cell, and place the jobs that name them.
	Scheduler = "scheduler"
)

// Found makes an empty cell a named one with a first user.
func (tx *Tx) Found(name string, first identity.Identity) {
	tx.put((&Meta{Name: name, Incarnation: 1}).record())
	owner := tx.newOwner(first.Name)
	owner.Unlimited = true
	tx.put(owner.record())
	tx.put((&User{Name: first.Name, Role: Admin, KeyIds: []string{first.KeyID}}).record())
	tx.log(&cell.Event{Kind: "founded", Message: "the cell " + name})
}

// RequireAdmin refuses all other users.
func (c *Cell) RequireAdmin(user string) error {
	if role := c.RoleOf(user); role != Admin {
		return status.Errorf(codes.PermissionDenied, "only an admin may do that, and %s is a %s", user, role)
	}
	return nil
}

// MayActFor refuses a user who may not change an owner's jobs, nor read their logs, environment and files.
func (c *Cell) MayActFor(user, owner string) error {
	if c.RoleOf(user) == string(identity.Task) {
		return c.taskMayActFor(user, owner)
	}
	switch role, record := c.users[user].GetRole(), c.owners[owner]; {
	case role == Viewer:
		return status.Errorf(codes.PermissionDenied, "%s is a viewer, and may neither change jobs nor see inside them", user)
	case record == nil:
		return status.Errorf(codes.InvalidArgument, "there is no user or team named %s: an admin adds one with `borgcfg user add` or `borgcfg team add`", owner)
	case role == Admin || user == owner || slices.Contains(record.Members, user):
		return nil
	case record.Team:
		return status.Errorf(codes.PermissionDenied, "%s is not in the team %s: only its members and admins may change its jobs or see inside them", user, owner)
	}
	return status.Errorf(codes.PermissionDenied, "only %s and admins may change the jobs of %[1]s or see inside them, and you are %s", owner, user)
}

// Honours reports whether the holder of a certificate or a token is a present user, task or machine of the cell.
func (c *Cell) Honours(who identity.Identity) bool {
	switch who.Kind {
	case identity.User:
		return slices.Contains(c.users[who.Name].GetKeyIds(), who.KeyID) || IsBearer(who) && c.honoursBearer(who)
	case identity.Task:
		return c.honoursTask(who)
	case identity.Machine:
		m := c.machines[who.Name]
		return m != nil && m.KeyId == who.KeyID
	}
	return false
}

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
		return nil, status.Errorf(codes.PermissionDenied, "that is a %s token, and a %s token is needed", token.Kind, kind)
	}
	return token, nil
}

// Tokens returns the tokens by id.
func (c *Cell) Tokens() []*Token { return sortedValues(c.tokens) }
