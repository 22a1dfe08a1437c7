//go:build linux

package faults_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
)

const (
	maxMasters = 7
	// Faults never single out a steady machine. They do the shaky ones.
	steady, shaky    = "steady", "shaky"
	machinesOfEach   = 2
	machineCPUMillis = 1000

	// frugal is a user whose quota covers so many tasks.
	frugal      = "frugal"
	frugalTasks = 2
)

// cluster is the daemons, and the ways to them.
type cluster struct {
	masters, machines, shakyMachines []*daemon
	supervisors                      sync.WaitGroup
	admin, frugal                    routes
	// leader is the master that was last heard to lead.
	leader atomic.Pointer[daemon]
}

func (r *run) startCell() {
	r.t.Cleanup(r.supervisors.Wait)
	r.must(makeBridge())
	r.must(r.makeLedger())
	for i := range *masterCount {
		r.masters = append(r.masters, r.newDaemon(fmt.Sprint("master", i+1), "borgmaster", 11+i, api.MasterPort, "1g"))
	}
	r.masters[0].start()
	r.admin = r.connect(r.masters[0].disk("data/admin.json"))
	for _, master := range r.masters[1:] {
		master.start("--join", r.token("master"))
	}
	token := r.token("machine")
	for i := range 2 * machinesOfEach {
		role := []string{steady, shaky}[i/machinesOfEach]
		machine := r.newDaemon(fmt.Sprint(role, 1+i%machinesOfEach), "borglet", 21+i, api.BorgletPort, "256m")
		machine.start("--join", token, "--name", machine.name, "--attr", "role="+role,
			"--cpu", cell.CPU.Format(machineCPUMillis), "--ram", "1GiB", "--keep-finished", "1m")
		r.machines = append(r.machines, machine)
	}
	r.shakyMachines = r.machines[machinesOfEach:]
	r.addFrugalUser()
	r.announce("the cell is up")
}

func (r *run) token(kind string) string {
	reply, err := write(r.caller(r.admin, 0), api.MasterClient.CreateToken, &api.CreateTokenRequest{RequestId: requestID(), Kind: kind})
	r.must(err)
	return reply.Token
}

func (r *run) addFrugalUser() {
	admin, config := r.caller(r.admin, 0), r.path("live", "frugal.json")
	invitation, err := write(admin, api.MasterClient.AddUser, &api.AddUserRequest{RequestId: requestID(), Name: frugal})
	r.must(err)
	_, err = write(admin, api.MasterClient.SetQuota, &api.SetQuotaRequest{
		RequestId: requestID(), Owner: frugal, Band: cell.Batch.String(), Limits: &cell.Limits{CpuMillis: new(int64(frugalTasks * smallTask))},
	})
	r.must(err)
	login := exec.CommandContext(r.ctx, r.path("bin", "borgcfg"), "login", invitation.Token)
	login.Env = append(os.Environ(), client.ConfigVariable+"="+config)
	if output, err := login.CombinedOutput(); err != nil {
		r.must(fmt.Errorf("logging in: %w: %s", err, output))
	}
	r.frugal = r.connect(config)
}

func (r *run) connect(config string) routes {
	credentials, err := identity.LoadCredentials(config)
	r.must(err)
	ways, err := dialRoutes(credentials, r.masters)
	r.must(err)
	return ways
}

// leaderSeenBy asks one master, and fails unless it names every master and one leader.
func (r *run) leaderSeenBy(ctx context.Context, master int) (*daemon, error) {
	reply, err := r.admin[master].Describe(ctx, &api.DescribeRequest{})
	if err != nil {
		return nil, err
	}
	var leaders []*daemon
	for _, d := range r.masters {
		i := slices.IndexFunc(reply.Masters, func(listed *api.MasterStatus) bool { return listed.Address == d.address })
		if i < 0 {
			return nil, fmt.Errorf("%s is missing from the masters %v", d, reply.Masters)
		} else if reply.Masters[i].Leader {
			leaders = append(leaders, d)
		}
	}
	if len(leaders) != 1 {
		return nil, fmt.Errorf("the leaders are %v", leaders)
	}
	return leaders[0], nil
}

// followLeader keeps leader up to date with what one master says.
func (r *run) followLeader(master int) {
	ctx, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	// Only its own word counts, which a deposed leader cannot give.
	if leader, _ := r.leaderSeenBy(ctx, master); leader == r.masters[master] {
		if before := r.leader.Swap(leader); before != leader {
			if r.note("%s leads", leader); before != nil {
				r.count(leaderChanges, 1)
			}
		}
	}
}
