//go:build linux

package e2e_test

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/internal/testbed"
)

// A replica is one of a test's masters.
type replica struct {
	*testbed.Process
	folder, address string
}

func (m *replica) port() int { return int(netip.MustParseAddrPort(m.address).Port()) }

// newReplicatedCell starts three masters, of which the first leads, and no machines.
func newReplicatedCell(t *testing.T) (*rig, []*replica) {
	t.Helper()
	r := newCell(t)
	return r, []*replica{{r.Master, "master", r.Admin.Masters[0]}, r.addReplica("second"), r.addReplica("third")}
}

// addReplica joins a master with a new token. Flags override the arguments.
func (r *rig) addReplica(folder string, flags ...string) *replica {
	r.t.Helper()
	m := &replica{folder: folder}
	if at := slices.Index(flags, "--listen"); at >= 0 {
		m.address = flags[at+1]
	}
	m.address = cmp.Or(m.address, r.address(masterPorts))
	r.startReplica(m, append([]string{"--listen", m.address, "--join", r.retrying().token("master")}, flags...)...)
	return m
}

func (r *rig) startReplica(m *replica, flags ...string) {
	r.t.Helper()
	var err error
	m.Process, err = r.Start(r.ctx, "borgmaster", append([]string{"serve", "--dir", r.path(m.folder)}, flags...)...)
	r.check(err)
}

// retrying waits until Client has found a master that answers.
func (r *rig) retrying() *rig {
	r.t.Helper()
	r.masters()
	return r
}

func (r *rig) masters() (masters []*api.MasterStatus) {
	r.t.Helper()
	r.await("a master answers", func() bool {
		about, err := r.Client.Describe(r.ctx, &api.DescribeRequest{})
		if masters = about.GetMasters(); status.Code(err) != codes.Unavailable {
			r.check(err)
		}
		return err == nil
	})
	return masters
}

// awaitMasters waits until the cell's masters are exactly these, and all up.
func (r *rig) awaitMasters(want ...*replica) {
	r.t.Helper()
	var wanted []string
	for _, m := range want {
		wanted = append(wanted, m.address+" up")
	}
	slices.Sort(wanted)
	r.await(fmt.Sprint("the masters are ", wanted), func() bool {
		var got []string
		for _, master := range r.masters() {
			got = append(got, master.Address+" "+master.State)
		}
		return slices.Equal(got, wanted)
	})
}

// leaderOf returns the leader, and then the others.
func (r *rig) leaderOf(all []*replica) (leader *replica, followers []*replica) {
	r.t.Helper()
	r.await("one of them leads", func() bool {
		masters := r.masters()
		at := slices.IndexFunc(all, func(m *replica) bool {
			return slices.ContainsFunc(masters, func(status *api.MasterStatus) bool { return status.Leader && status.Address == m.address })
		})
		if at >= 0 {
			leader, followers = all[at], slices.Delete(slices.Clone(all), at, at+1)
		}
		return at >= 0
	})
	return leader, followers
}

// through returns the rig with a Client that calls only one master.
func (r *rig) through(m *replica) *rig {
	r.t.Helper()
	keyring, err := r.Admin.Keyring()
	r.check(err)
	connection, err := client.DialOne(m.address, keyring.ToMaster())
	r.check(err)
	r.t.Cleanup(func() { connection.Close() })
	pinned := *r
	pinned.Cell = &testbed.Cell{Bin: r.Bin, Dir: r.Dir, Admin: r.Admin, Client: api.NewMasterClient(connection)}
	return pinned.retrying()
}

// awaitRunning returns the pids of a job's tasks once all of them run.
func (r *rig) awaitRunning(job string) (pids []int32) {
	r.t.Helper()
	r.await(job+" runs", func() bool {
		pids = nil
		for _, task := range r.retrying().tasks(job) {
			if task.State != "running" {
				return false
			}
			pids = append(pids, task.Pid)
		}
		return true
	})
	return pids
}
