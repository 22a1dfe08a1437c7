package state

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/identity"
)

// A login link for the web UI is a token, which becomes the session that it opens and keeps its id.
const (
	LinkToken    = "link"
	SessionToken = "session"
)

const (
	linkLifetime    = 2 * time.Minute
	sessionLifetime = 12 * time.Hour
	// sessionsPerUser bounds a user's links, and also their sessions.
	sessionsPerUser = 20
	shortestKey     = 16
)

// LinkSecret is what a login link carries of its token.
func LinkSecret(token identity.Token) string { return hex.EncodeToString(token.Secret[:]) }

// CreateLink records a login link for a user.
func (tx *Tx) CreateLink(token identity.Token, user string) *Token {
	tx.makeRoomFor(LinkToken, user)
	link := &Token{Id: token.ID(), Kind: LinkToken, User: user, Creator: user, Digest: token.Digest(), ExpiresMs: tx.now + linkLifetime.Milliseconds()}
	tx.put(link.record())
	tx.logToken("created", link)
	return link
}

// makeRoomFor ends the oldest of a user's tokens of a kind, if one more would be too many.
func (tx *Tx) makeRoomFor(kind, user string) {
	own := slices.DeleteFunc(tx.Tokens(), func(token *Token) bool { return token.Kind != kind || token.User != user })
	if len(own) >= sessionsPerUser {
		tx.remove(slices.MinFunc(own, func(a, b *Token) int { return cmp.Compare(a.ExpiresMs, b.ExpiresMs) }).record())
	}
}

// CheckLink returns the record of a link that is unused or was used with this key, and the session that it gives.
func (c *Cell) CheckLink(secret, key string, now time.Time) (token *Token, session string, err error) {
	var shown identity.Token
	data, _ := hex.DecodeString(secret) // What is malformed is not found.
	copy(shown.Secret[:], data)
	token, session = c.tokens[shown.ID()], shown.ID()+"."+key
	switch {
	case !token.opens(LinkToken, shown.Digest(), now) && !token.opens(SessionToken, digestOf(session), now):
		return nil, "", status.Error(codes.PermissionDenied, "the link has been used or has expired: `borgcfg ui` makes another")
	case len(key) < shortestKey:
		return nil, "", status.Errorf(codes.InvalidArgument, "a session's key has at least %d characters", shortestKey)
	}
	return token, session, nil
}

// OpenSession spends a link.
func (tx *Tx) OpenSession(secret, key string) (string, error) {
	link, session, err := tx.CheckLink(secret, key, tx.Now())
	if err != nil || link.Kind == SessionToken {
		return session, err
	}
	tx.makeRoomFor(SessionToken, link.User)
	opened := proto.CloneOf(link)
	opened.Kind, opened.Digest, opened.ExpiresMs = SessionToken, digestOf(session), tx.now+sessionLifetime.Milliseconds()
	tx.put(opened.record())
	tx.log(&cell.Event{Kind: "token", Message: link.User + " opened a browser session", PrivateMessage: link.User + " opened the browser session " + link.Id})
	return session, nil
}

// CheckSession returns the record of a session that is open.
func (c *Cell) CheckSession(session string, now time.Time) (*Token, error) {
	id, _, _ := strings.Cut(session, ".")
	if token := c.tokens[id]; token.opens(SessionToken, digestOf(session), now) {
		return token, nil
	}
	return nil, status.Error(codes.Unauthenticated, "the session has ended: `borgcfg ui` opens another")
}

// EndSession ends a link or a session, if it is the user's.
func (tx *Tx) EndSession(id, user string) {
	if token := tx.tokens[id]; token != nil && token.User == user && (token.Kind == LinkToken || token.Kind == SessionToken) {
		tx.remove(token.record())
		tx.logToken("ended", token)
	}
}

func (t *Token) opens(kind string, digest []byte, now time.Time) bool {
	return t.GetKind() == kind && subtle.ConstantTimeCompare(t.Digest, digest) == 1 && now.UnixMilli() < t.ExpiresMs
}

func digestOf(session string) []byte {
	sum := sha256.Sum256([]byte(session))
	return sum[:]
}
