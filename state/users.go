package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/quota"
)

const (
	// firstUID begins a range that Linux distributions leave unused. Owners are never removed, so none is used twice.
	firstUID = 1_900_000_000
	// A restore skips some, since owners that it has lost may have left tasks and files.
	uidsPerRestore = 100_000
	minWeight      = 0.001
	maxWeight      = 1000
)

func (c *Cell) newOwner(name string) *Owner {
	return &Owner{Name: name, Uid: firstUID + uint32(len(c.owners)+uidsPerRestore*len(c.meta.GetSkipped())), Weight: 1}
}

// Users returns the users by name.
func (c *Cell) Users() []*User { return sortedValues(c.users) }

// Teams returns the teams by name.
func (c *Cell) Teams() []*Owner {
	return slices.DeleteFunc(sortedValues(c.owners), func(owner *Owner) bool { return !owner.Team })
}

// FindUser returns an error for the user if there is none of that name.
func (c *Cell) FindUser(name string) (*User, error) {
	if user := c.users[name]; user != nil {
		return user, nil
	}
	return nil, status.Errorf(codes.NotFound, "there is no user named %q", name)
}

// AddUser adds a user unless there is one of that name. An empty role is the one they have, or Member.
func (tx *Tx) AddUser(name, role string) error {
	if err := cell.CheckLabel(name); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if tx.owners[name].GetTeam() {
		return status.Errorf(codes.AlreadyExists, "%s is the name of a team", name)
	}
	if tx.users[name] == nil {
		tx.put(tx.newOwner(name).record())
		tx.put((&User{Name: name, Role: Member}).record())
		tx.logUser(name, "added %s", name)
	} else if tx.users[name].Revoked {
		tx.updateUser(tx.users[name], func(user *User) { user.Revoked = false })
		tx.logUser(name, "invited %s again", name)
	}
	return tx.SetRole(name, cmp.Or(role, tx.users[name].Role))
}

// SetRole takes effect with the user's next request. An admin who is demoted loses the tokens that they made, but for
// their api tokens, which have whatever role they do.
func (tx *Tx) SetRole(name, role string) error {
	user, err := tx.FindUser(name)
	switch {
	case !slices.Contains([]string{Admin, Member, Viewer, Scheduler}, role):
		return status.Errorf(codes.InvalidArgument, "%q is not a role: the roles are admin, user, viewer and scheduler", role)
	case err != nil || user.Role == role:
		return err
	}
	tx.updateUser(user, func(user *User) { user.Role = role })
	for _, token := range tx.Tokens() {
		if user.Role == Admin && token.Creator == name && token.Kind != APIToken { // One of them could log in as an admin.
			tx.remove(token.record())
		}
	}
	tx.logUser(name, "gave %s the role %s", name, role)
	return tx.checkAnAdminIsLeft()
}

// RevokeUser ends a user's certificates, and the tokens that are for them or that they made. Their jobs go on.
func (tx *Tx) RevokeUser(name string) error {
	user, err := tx.FindUser(name)
	if err != nil || user.Revoked {
		return err
	}
	tx.updateUser(user, func(user *User) { user.KeyIds, user.Revoked = nil, true })
	for _, token := range tx.Tokens() {
		if token.User == name || token.Creator == name {
			tx.remove(token.record())
		}
	}
	tx.logUser(name, "revoked %s", name)
	return tx.checkAnAdminIsLeft()
}

func (c *Cell) checkAnAdminIsLeft() error {
	for _, user := range c.users {
		if user.Role == Admin && len(user.KeyIds) > 0 {
			return nil
		}
	}
	return status.Error(codes.FailedPrecondition, "that would leave the cell with no admin: first have another one log in")
}

// Login spends a login token on a key. A retry with the same key gives the same user.
func (tx *Tx) Login(text, keyID string) (*User, error) {
	token, err := tx.CheckToken(text, LoginToken, tx.Now())
	switch {
	case err != nil:
		return nil, err
	case token.SpentOn == "":
		spent := proto.CloneOf(token)
		spent.SpentOn, spent.ExpiresMs = keyID, min(token.ExpiresMs, tx.now+receiptLifetime.Milliseconds())
		tx.put(spent.record())
		tx.updateUser(tx.users[token.User], func(user *User) { user.KeyIds = append(user.KeyIds, keyID) })
		tx.log(&cell.Event{Kind: "user", Owner: token.User, Actor: token.User, Message: token.User + " logged in"})
	case token.SpentOn != keyID:
		return nil, status.Errorf(codes.PermissionDenied, "the token has been used: an admin makes another with `borgcfg user add %s`", token.User)
	}
	return tx.users[token.User], nil
}

func (tx *Tx) updateUser(user *User, change func(*User)) {
	record := proto.CloneOf(user)
	change(record)
	tx.put(record.record())
}

func (tx *Tx) logUser(name, format string, args ...any) {
	tx.log(&cell.Event{Kind: "user", Owner: name, Message: fmt.Sprintf(format, args...)})
}

// SetTeam creates or changes a team.
func (tx *Tx) SetTeam(request *api.SetTeamRequest) (err error) {
	old := tx.owners[request.Name]
	team := cmp.Or(proto.CloneOf(old), tx.newOwner(request.Name))
	if request.Weight != nil {
		team.Weight = *request.Weight
	}
	switch invalid := cell.CheckLabel(request.Name); {
	case invalid != nil:
		return status.Error(codes.InvalidArgument, invalid.Error())
	case old != nil && !old.Team:
		return status.Errorf(codes.AlreadyExists, "%s is the name of a user", request.Name)
	case old == nil && len(request.RemoveMembers) > 0:
		return status.Errorf(codes.NotFound, "there is no team named %s", request.Name)
	case !(team.Weight >= minWeight && team.Weight <= maxWeight):
		return status.Errorf(codes.InvalidArgument, "a weight is from %v to %v", minWeight, maxWeight)
	}
	for _, name := range slices.Concat(request.AddMembers, request.RemoveMembers) {
		if _, err := tx.FindUser(name); err != nil {
			return err
		}
	}
	members := slices.Compact(slices.Sorted(slices.Values(append(team.Members, request.AddMembers...))))
	team.Team, team.Members = true, slices.DeleteFunc(members, func(name string) bool { return slices.Contains(request.RemoveMembers, name) })
	if team.Minimum, err = merged(team.Minimum, request.Minimum, 0); err != nil || proto.Equal(team, old) {
		return err
	}
	tx.put(team.record())
	tx.log(&cell.Event{Kind: "team", Owner: team.Name, Message: fmt.Sprintf("set the team %s (weight: %v; minimum: %s; members: %s)",
		team.Name, team.Weight, cmp.Or(team.Minimum.Text(), "none"), cmp.Or(strings.Join(team.Members, ", "), "none"))})

	var promises []*cell.Limits
	for _, owner := range tx.owners {
		promises = append(promises, owner.Minimum)
	}
	if err := quota.Oversold(old.GetMinimum(), team.Minimum, promises, tx.capacity); err != nil {
		return status.Errorf(codes.ResourceExhausted, "minimums cannot be guaranteed beyond the cell's capacity: %v", err)
	}
	return nil
}

const maxGroups = 64

// MapOwner sets the Unix user that an owner's tasks run as, or with nil goes back to the owner's own.
func (tx *Tx) MapOwner(name string, unix *cell.UnixUser) error {
	owner, err := tx.FindOwner(name)
	ids := append([]uint32{unix.GetUid()}, unix.GetGids()...)
	switch {
	case err != nil || proto.Equal(owner.Unix, unix):
		return err
	case unix == nil:
	case len(unix.Gids) == 0 || len(unix.Gids) > maxGroups:
		return status.Errorf(codes.InvalidArgument, "a Unix user has from 1 to %d groups", maxGroups)
	case slices.Min(ids) == 0:
		return status.Error(codes.InvalidArgument, "tasks never run as root, nor in its group")
	case slices.Max(ids) >= firstUID:
		return status.Errorf(codes.InvalidArgument, "ids from %d on are kept for owners that have no account", firstUID)
	}
	mapped, account := proto.CloneOf(owner), "a user of its own"
	if mapped.Unix = unix; unix != nil {
		account = fmt.Sprintf("uid %d, in the groups %v", unix.Uid, unix.Gids)
	}
	tx.put(mapped.record())
	tx.logUser(name, "the tasks of %s run as %s", name, account)
	return nil
}
