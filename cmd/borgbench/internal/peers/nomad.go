//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"borgcell/cmd/borgbench/internal/workload"
)

const (
	// nobody runs Nomad, so that it makes no cgroups, which would outlast its namespaces.
	nobody = 65534
	// nomadSlots is how many tasks run at once. Each takes tens of MiB.
	nomadSlots = 100
	// Each further server's ports are ten higher.
	nomadHTTP, nomadRPC, nomadSerf = 4646, 4647, 4648
)

// A core counts as 1000 MHz. Machines that have no agent are not missed for an hour.
const nomadConfig = `
name      = %[1]q
data_dir  = %[2]q
bind_addr = "127.0.0.1"
log_level = "WARN"
disable_update_check        = true
disable_anonymous_signature = true
ports { http = %[3]d, rpc = %[4]d, serf = %[5]d }
advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
limits { http_max_conns_per_client = 0, rpc_max_conns_per_client = 0 }
consul { address = "unix:///nonexistent", auto_advertise = false, server_auto_join = false, client_auto_join = false }
vault { enabled = false }
server {
  enabled           = true
  bootstrap_expect  = %[6]d
  min_heartbeat_ttl = "1h"
  server_join { retry_join = %[7]s, retry_interval = "1s" }
}
client {
  enabled                  = %[8]t
  network_interface        = "lo"
  cpu_total_compute        = %[9]d
  memory_total_mb          = 1000000
  gc_max_allocs            = 100000
  gc_disk_usage_threshold  = 99
  gc_inode_usage_threshold = 99
  options {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config { enabled = true }
}
`

const nomadJob = `{"Job": {"ID": %q, "Type": %q, "Datacenters": ["dc1"], "Constraints": [%s], "TaskGroups": [{
	"Name": "g", "Count": %d, "EphemeralDisk": {"SizeMB": 10}, "Tasks": [{
		"Name": "t", "Driver": "raw_exec", "Config": {"command": %q, "args": %s}, "Resources": {"CPU": %d, "MemoryMB": %d},
		"LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1, "Disabled": true}}]}]}}`

// nomad is called at its leader.
type nomad struct {
	api     *caller
	rpc     string
	clients []*caller
}

func startNomad(ctx context.Context, box *sandbox, servers int, withClient bool) (*nomad, error) {
	box.user, box.env = &syscall.Credential{Uid: nobody, Gid: nobody}, append(box.env, "CHECKPOINT_DISABLE=1")
	box.check(os.Chown(box.dir, nobody, nobody))
	var earlier []string
	for i := range servers {
		name := fmt.Sprint("server-", i)
		config := fmt.Sprintf(nomadConfig, name, box.path(name), nomadHTTP+10*i, nomadRPC+10*i, nomadSerf+10*i,
			servers, jsonList(earlier), withClient, nomadSlots*workload.TaskMillis)
		box.start(ctx, "nomad", "agent", "-config", box.write(name+".hcl", config))
		earlier = append(earlier, loopback(nomadSerf+10*i))
	}
	var leader netip.AddrPort
	first := newCaller("http://"+loopback(nomadHTTP), nil)
	err := retry(ctx, func() (err error) {
		if leader, err = getJSON[netip.AddrPort](ctx, first, "/v1/status/leader"); err == nil && !leader.IsValid() {
			err = errors.New("it has no leader")
		}
		return err
	})
	return &nomad{api: newCaller("http://"+loopback(int(leader.Port())-nomadRPC+nomadHTTP), nil), rpc: leader.String()}, err
}

func startNomadServers(ctx context.Context, box *sandbox, work *workload.Placing) (*nomad, error) {
	n, err := startNomad(ctx, box, work.Masters, false)
	if err != nil {
		return nil, err
	}
	n.clients = n.api.callers(work.Clients)
	if err := workload.Share(ctx, enrollers, work.Machines, func(ctx context.Context, _, machine int) error {
		node := newNomadNode(machine, work.Racked)
		return retry(ctx, func() error { return node.register(ctx, n.rpc) }) // A new leader refuses until it has made its keys.
	}); err != nil {
		return nil, err
	}
	return n, n.awaitNodes(ctx, work.Machines)
}

func startNomadAgent(ctx context.Context, box *sandbox) (*nomad, error) {
	n, err := startNomad(ctx, box, 1, true)
	if err != nil {
		return nil, err
	}
	n.clients = []*caller{n.api}
	return n, n.awaitNodes(ctx, 1)
}

func (n *nomad) awaitNodes(ctx context.Context, count int) error {
	return retry(ctx, func() error {
		nodes, err := getJSON[[]nomadNode](ctx, n.api, "/v1/nodes")
		ready := 0
		for _, node := range nodes {
			if node.Status == "ready" && node.Drivers["raw_exec"].Healthy {
				ready++
			}
		}
		if err == nil && ready != count {
			err = fmt.Errorf("%d of %d nodes are ready", ready, count)
		}
		return err
	})
}

func (n *nomad) submit(ctx context.Context, client int, job workload.Job) error {
	kind := "batch"
	if job.Service {
		kind = "service"
	}
	var constraints []string
	for _, rack := range job.AvoidRacks {
		constraints = append(constraints, fmt.Sprintf(`{"LTarget": "${meta.rack}", "Operand": "!=", "RTarget": %q}`, rack))
	}
	return n.clients[client].post(ctx, "/v1/jobs",
		fmt.Sprintf(nomadJob, job.Name, kind, strings.Join(constraints, ","), job.Tasks, job.Argv[0], jsonList(job.Argv[1:]), job.Millis, job.MiB))
}

func (n *nomad) start(ctx context.Context, job workload.Job) error { return n.submit(ctx, 0, job) }

type nomadCounts struct{ Starting, Complete, Failed int }

// await asks after one job alone, which costs Nomad far less than a list.
func (n *nomad) await(ctx context.Context, job workload.Job, reached func(nomadCounts) bool) (counts nomadCounts, err error) {
	err = retry(ctx, func() error {
		answer, err := getJSON[struct{ Summary map[string]nomadCounts }](ctx, n.api, "/v1/job/"+job.Name+"/summary")
		if counts = answer.Summary["g"]; err == nil && !reached(counts) {
			err = fmt.Errorf("the %d tasks of %s got only as far as %+v", job.Tasks, job.Name, counts)
		}
		return err
	})
	return counts, err
}

func (n *nomad) awaitPlaced(ctx context.Context, jobs []workload.Job) error {
	for _, job := range jobs {
		if _, err := n.await(ctx, job, func(counts nomadCounts) bool { return counts.Starting >= job.Tasks }); err != nil {
			return err
		}
	}
	return nil
}

func (n *nomad) awaitSuccess(ctx context.Context, job workload.Job) error {
	counts, err := n.await(ctx, job, func(counts nomadCounts) bool { return counts.Complete+counts.Failed >= job.Tasks })
	if err == nil && counts.Failed > 0 {
		err = fmt.Errorf("%d of the %d tasks of %s failed", counts.Failed, job.Tasks, job.Name)
	}
	return err
}
