//go:build linux

package e2e_test

import (
	"os"
	"os/exec"
	"slices"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
)

func (r *rig) configOf(user string) string {
	if user == "admin" {
		return r.AdminFile()
	}
	return r.path("home", user+".json")
}

// addUser adds a user and logs them in.
func (r *rig) addUser(name, role string) *identity.Credentials {
	r.t.Helper()
	invitation, err := r.Client.AddUser(r.ctx, &api.AddUserRequest{Name: name, Role: role})
	r.check(err)
	r.expect(0, r.as(name, "login", invitation.Token))
	credentials, err := identity.LoadCredentials(r.configOf(name))
	r.check(err)
	return credentials
}

// as prepares to run borgcfg with a user's credentials.
func (r *rig) as(user string, args ...string) *exec.Cmd {
	command := r.Command("borgcfg", args...)
	command.Env = slices.Concat(command.Env, []string{client.ConfigVariable + "=" + r.configOf(user)})
	return command
}

// startBorgletFor enrols a machine that runs an owner's tasks. Without root it runs no others.
func (r *rig) startBorgletFor(owner, name string, flags ...string) {
	r.t.Helper()
	if os.Geteuid() != 0 {
		flags = append(flags, "--owner", owner)
	}
	r.startBorglet(name, flags...)
}
