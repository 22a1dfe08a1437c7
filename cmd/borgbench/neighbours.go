//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/internal/testbed"
)

const (
	reclaimAfter = "1s"
	// The service leaves less of the machine than one hog asks for.
	unreservedMillis, hogMillis = 100, 250
)

// neighbours are a running service, and one hog for each core that can be started beside it.
type neighbours struct {
	url        string
	servicePID int
	startHogs  func() error
	stopHogs   func() error
}

func serviceMillis() int64 { return int64(runtime.NumCPU())*1000 - unreservedMillis }

// asTasks runs the service in production and the hogs in batch, on a borglet that offers every core.
func asTasks(ctx context.Context, bed *testbed.Cell, self string, hashes int) (*neighbours, error) {
	_, err := addBorglet(ctx, bed, "borglet", "--cpu", strconv.Itoa(runtime.NumCPU()), "--reclaim-after", reclaimAfter)
	if err != nil {
		return nil, err
	}
	borgcfg := func(args ...string) error {
		command := bed.Command("borgcfg", args...)
		command.Env = append(command.Environ(), client.ConfigVariable+"="+bed.AdminFile())
		process, err := bed.Spawn(command)
		if err == nil && process.ExitCode(ctx) != 0 {
			err = errors.Join(ctx.Err(), fmt.Errorf("borgcfg %s failed: %s", args[0], process.Output()))
		}
		return err
	}
	service, hogs, program := filepath.Join(bed.Dir, "service.borg"), filepath.Join(bed.Dir, "hogs.borg"), "./"+filepath.Base(self)
	err = errors.Join(
		os.WriteFile(service, fmt.Appendf(nil, `service(name = "web", packages = [%q], command = [%q, "colocate", "serve", port("http"), %d], ports = ["http"], cpu = %s)`,
			self, program, hashes, cell.FormatCPU(serviceMillis())), 0o644),
		os.WriteFile(hogs, fmt.Appendf(nil, `batch(name = "hogs", packages = [%q], command = [%q, "colocate", "hog"], replicas = %d, cpu = %s, ram = "128MiB")`,
			self, program, runtime.NumCPU(), cell.FormatCPU(hogMillis)), 0o644))
	if err == nil {
		err = borgcfg("up", service)
	}
	if err != nil {
		return nil, err
	}
	tasks, err := bed.Client.ListTasks(ctx, &api.ListTasksRequest{Name: "web"})
	if err != nil {
		return nil, err
	}
	page, err := tasks.Recv()
	if err != nil {
		return nil, err
	}
	return &neighbours{
		url: "http://" + testbed.Loopback(int(page.Tasks[0].Ports["http"])), servicePID: int(page.Tasks[0].Pid),
		startHogs: func() error {
			if err := borgcfg("up", hogs, "--detach"); err != nil {
				return err
			}
			return borgcfg("wait", "hogs", "--for", "running")
		},
		stopHogs: func() error { return borgcfg("down", "hogs") },
	}, nil
}

// asProcesses runs the same programs as children of this one, where the kernel treats them as equals.
func asProcesses(ctx context.Context, bed *testbed.Cell, self string, hashes, port int) (*neighbours, error) {
	program := filepath.Base(self)
	service, err := bed.Start(ctx, program, "colocate", "serve", strconv.Itoa(port), strconv.Itoa(hashes))
	if err != nil {
		return nil, err
	}
	var hogs []*testbed.Process
	return &neighbours{
		url: "http://" + testbed.Loopback(port), servicePID: service.Pid(),
		startHogs: func() error {
			for range runtime.NumCPU() {
				hog, err := bed.Start(ctx, program, "colocate", "hog")
				if err != nil {
					return err
				}
				hogs = append(hogs, hog)
			}
			return nil
		},
		stopHogs: func() error {
			for _, hog := range hogs {
				hog.Kill()
			}
			hogs = nil
			return nil
		},
	}, nil
}
