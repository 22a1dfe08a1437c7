//go:build linux

package e2e_test

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"borgcell/cell/api"
)

func TestAServerIsReplacedInsideItsAllocAndTheFolderStays(t *testing.T) {
	t.Parallel()
	r := newCellOfThree(t)
	// visit asks each server for a page of its own, and waits until the shipper beside it has passed that on.
	visit := func(servers []*api.TaskStatus, page string) {
		for i, server := range servers {
			path := fmt.Sprintf("/%s-%d", page, i)
			r.await(server.Name+" answers", func() bool {
				_, _, err := r.get(&http.Transport{}, "http://"+net.JoinHostPort(server.Host, fmt.Sprint(server.Ports["http"]))+path, "")
				return err == nil
			})
			r.await("the shipper has seen "+path, func() bool { return strings.Contains(r.logs("shipper")[i], path) })
		}
	}
	r.borgcfg("up", example("allocs.borg"))
	allocs, shippers, before := r.tasks("site"), r.tasks("shipper"), r.tasks("server")
	visit(before, "before")
	r.borgcfg("up", example("allocs.borg"), "--var", "RELEASE=2", "--yes")
	after := r.tasks("server")
	visit(after, "after")

	if len(allocs) != 2 {
		t.Fatalf("the allocs are %v, want two", allocs)
	}
	for i, alloc := range allocs {
		for _, task := range []*api.TaskStatus{shippers[i], before[i], after[i]} {
			if task.Alloc != alloc.Name || task.Machine != alloc.Machine {
				t.Errorf("%s is in %q on %s, want %s on %s", task.Name, task.Alloc, task.Machine, alloc.Name, alloc.Machine)
			}
		}
		if after[i].Pid == before[i].Pid || r.tasks("shipper")[i].Pid != shippers[i].Pid {
			t.Errorf("in %s the server should have been replaced, and the shipper not", alloc.Name)
		}
		if log := r.logs("shipper")[i]; strings.Contains(log, fmt.Sprint("/before-", 1-i)) {
			t.Errorf("%s shares its folder with the other alloc:\n%s", alloc.Name, log)
		}
	}

	// The folder outlives all of its tasks. A newcomer finds what both releases wrote.
	r.borgcfg("down", "server", "shipper")
	wantText(t, r.borgcfg("run", "--alloc", "site", "--ram", "16MiB", "--", "sh", "-c", "cat $BORG_ALLOC_DIR/server.log"),
		"release 1", "/before-0", "release 2", "/after-0")
}
