//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/internal/testbed"
)

const outsideScheduler = "outside"

// startScheduler gives a program the credentials of a scheduler, and returns once it is connected.
func startScheduler(ctx context.Context, bed *testbed.Cell, program string) error {
	invitation, err := bed.Client.AddUser(ctx, &api.AddUserRequest{Name: outsideScheduler, Role: "scheduler"})
	if err != nil {
		return err
	}
	login, scheduler := bed.Command("borgcfg", "login", invitation.Token), exec.Command(program)
	login.Env = append(os.Environ(), client.ConfigVariable+"="+filepath.Join(bed.Dir, "scheduler.json"))
	if output, err := login.CombinedOutput(); err != nil {
		return fmt.Errorf("logging the scheduler in: %w\n%s", err, output)
	}
	scheduler.Env = login.Env
	process, err := bed.Spawn(scheduler)
	if err != nil {
		return err
	}
	return pollUntil(ctx, func() (bool, error) {
		if process.Exited() {
			return false, fmt.Errorf("%s has exited:\n%s", program, process.Output())
		}
		page, err := bed.Client.ListSchedulers(ctx, &api.ListSchedulersRequest{Name: outsideScheduler})
		return err == nil && page.Schedulers[0].State == "connected", err
	})
}
