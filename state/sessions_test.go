package state

import (
	"testing"
	"time"

	"borgcell/cell/identity"
)

const someKey, otherKey = "0123456789abcdef", "fedcba9876543210"

func numberedToken(n byte) identity.Token { return identity.Token{Secret: [16]byte{1, n}} }

func TestALinkOpensOneSessionAndBothExpire(t *testing.T) {
	start, link := time.Unix(1000, 0), numberedToken(0)
	tx := New().Begin(start)
	id := tx.CreateLink(link, "ann").Id
	if _, err := tx.CheckSession(id+"."+LinkSecret(link), start); err == nil {
		t.Error("a link passes for a session")
	}
	if _, _, err := tx.CheckLink(LinkSecret(link), someKey, start.Add(linkLifetime)); err == nil {
		t.Error("a link does not expire")
	}
	session, err := tx.OpenSession(LinkSecret(link), someKey)
	if again, _ := tx.OpenSession(LinkSecret(link), someKey); err != nil || again != session {
		t.Fatalf("it gave %q (%v), and a retry %q", session, err, again)
	}
	if _, err := tx.OpenSession(LinkSecret(link), otherKey); err == nil {
		t.Error("a link opens a second session")
	}
	tx.EndSession(id, "bob")
	if token, err := tx.CheckSession(session, start.Add(sessionLifetime-time.Second)); token.GetUser() != "ann" {
		t.Errorf("the session ended early, or for somebody else: %v", err)
	}
	if _, err := tx.CheckSession(session, start.Add(sessionLifetime)); err == nil {
		t.Error("a session does not expire")
	}
	if _, err := tx.CheckSession(id+"."+otherKey, start); err == nil {
		t.Error("a session's id is enough")
	}
}

func TestOneSessionTooManyEndsTheOldest(t *testing.T) {
	c, now := New(), time.Unix(1000, 0)
	var sessions []string
	for n := range byte(sessionsPerUser + 1) {
		now = now.Add(time.Second)
		tx := c.Begin(now)
		tx.CreateLink(numberedToken(n), "ann")
		session, _ := tx.OpenSession(LinkSecret(numberedToken(n)), someKey)
		sessions = append(sessions, session)
		tx.Commit()
	}
	for n, session := range sessions {
		if _, err := c.CheckSession(session, now); (err != nil) != (n == 0) {
			t.Errorf("session %d: %v", n, err)
		}
	}
}
