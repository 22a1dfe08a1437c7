package borgmaster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/state/store"
)

// This file is a master's own side of membership.

const (
	// joinPatience is how long a new master tries to reach the cell, and then waits to be reached.
	joinPatience     = 20 * time.Second
	announceInterval = time.Second
)

// belong makes a new folder that of a cell: a new one, or the one that the token is for.
func (m *Master) belong(config Config) error {
	f := m.folder
	switch {
	case config.Join != "":
		if err := m.join(config); err != nil {
			return err
		}
	case f.authority == nil:
		authority, err := identity.NewAuthority(f.settings.Cell)
		if err == nil {
			err = f.adopt(authority)
		}
		if err != nil {
			return err
		}
		m.log.Info("founding a new cell", "dir", f.dir)
	}
	return f.save()
}

// join does nothing for a master that has joined before, so that its flags can stay as they are.
func (m *Master) join(config Config) error {
	f := m.folder
	token, err := identity.ParseToken(config.Join)
	switch {
	case err != nil:
		return err
	case f.authority != nil && f.authority.Hash() != token.CAHash:
		return fmt.Errorf("the token is for another cell than the one in %s: use an empty folder", f.dir)
	case f.authority != nil && f.settings.Incarnation != token.Incarnation:
		return fmt.Errorf("%s and the token are from before and after a restore, which made the cell a new one: join with an empty folder", f.dir)
	case f.authority != nil && f.settings.Joining == nil:
		return nil
	}
	// A token may name this very address, where its predecessor was. Nobody answers here yet.
	others := slices.DeleteFunc(slices.Clone(token.Masters), func(address string) bool { return address == m.Address() })
	if len(others) == 0 {
		return fmt.Errorf("the token's only master has this master's own address, %s: give --listen or --advertise another", m.Address())
	}
	connection, err := client.Dial(others, token.ToMaster())
	if err != nil {
		return err
	}
	defer connection.Close()
	request := &api.JoinRequest{Token: token.String(), Address: m.Address(), Replace: config.Replace, Cell: config.Cell}
	reply, err := api.NewReplicaClient(connection).Join(m.alive, request)
	for began := time.Now(); status.Code(err) == codes.Unavailable && time.Since(began) < joinPatience && pause(m.alive, 10*retryPause); {
		reply, err = api.NewReplicaClient(connection).Join(m.alive, request)
	}
	if err != nil {
		return status.Errorf(status.Code(err), "cannot join the masters at %v: %s", others, status.Convert(err).Message())
	}
	f.settings.Cell, f.settings.Joining, f.settings.Incarnation = reply.Cell, reply.Masters, token.Incarnation
	return errors.Join(os.RemoveAll(f.path(storeDir)), f.adopt(reply.Authority)) // An earlier attempt may have left a store, which never voted.
}

// awaitVote returns once a master that is joining has caught up and been promoted.
func (m *Master) awaitVote() error {
	for began, told, current := time.Now(), false, false; ; {
		roster := m.member.Refresh()
		// Until it has caught up, a member that has just joined takes itself for a voter.
		if self, listed := roster.Find(roster.Self); listed && !self.Learner && (!m.joined || current) {
			return nil
		}
		if !current {
			patience, cancel := context.WithTimeout(m.alive, announceInterval)
			current = m.replica.Load().barrier(patience) == nil
			if cancel(); current {
				continue
			}
		}
		switch waited := time.Since(began); {
		case waited > joinPatience && m.replica.Load().outOfReach() != "":
			return fmt.Errorf("%s: open that port to the other masters, or give another address with --advertise", m.replica.Load().outOfReach())
		case waited > announceInterval && !told:
			m.log.Info("copying the cell, its history and its packages from the other masters")
			told = true
		}
		select {
		case <-roster.Changed:
		case <-time.After(announceInterval):
		case <-m.alive.Done():
			return context.Cause(m.alive)
		}
	}
}

// followRoster acts on changes of membership, and tells the others if this master has moved.
func (m *Master) followRoster() error {
	for told := ""; ; {
		roster := m.member.Roster()
		m.peers.keepOnly(roster.Peers)
		if err := m.folder.pointAdminAt(m.addresses()); err != nil {
			m.log.Warn("could not update the masters' addresses in the first user's credentials", "error", err)
		}
		var again <-chan time.Time
		if err := m.member.Announce(m.alive); err != nil {
			if err.Error() != told && m.member.Reign().Leader != 0 && m.alive.Err() == nil {
				told = err.Error()
				m.log.Warn("could not tell the other masters this one's address; trying on", "address", m.Address(), "error", err)
			}
			again = time.After(announceInterval)
		}
		select {
		case <-roster.Changed:
		case <-again:
		case <-m.member.Stopped():
			return store.ErrRemoved
		case <-m.alive.Done():
			return nil
		}
	}
}
