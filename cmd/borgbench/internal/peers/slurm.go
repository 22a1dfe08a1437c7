//go:build linux

package peers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"borgcell/cmd/borgbench/internal/workload"
)

// No plugin uses cgroups, which would outlast the namespaces. The scheduler waits for nothing.
const slurmConfig = `
ClusterName=peer
SlurmctldHost=%[1]s(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=%[2]s/munge.sock
PluginDir=%[3]s
PlugStackConfig=%[2]s/none
MailProg=/bin/true
StateSaveLocation=%[2]s/state
SlurmdSpoolDir=%[2]s/spool
SlurmctldPidFile=%[2]s/slurmctld.pid
SlurmdPidFile=%[2]s/slurmd.pid
SlurmctldDebug=error
SlurmdDebug=error
ProctrackType=proctrack/pgid
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,default_queue_depth=1000,sched_interval=1
MaxArraySize=%[4]d
MaxJobCount=%[4]d
NodeName=%[1]s NodeAddr=127.0.0.1 CPUs=500
PartitionName=p Nodes=ALL Default=YES State=UP
`

// squeuePause is longer than retryPause, since each look is a process.
const squeuePause = 100 * time.Millisecond

type slurm struct{ box *sandbox }

func startSlurm(ctx context.Context, box *sandbox, tasks int) (*slurm, error) {
	plugins, _ := filepath.Glob(filepath.Join(box.peer.Folder, "usr/lib/*/slurm-wlm"))
	if len(plugins) == 0 {
		return nil, fmt.Errorf("%s has no plugins, in usr/lib/*/slurm-wlm", box.peer.Folder)
	}
	host, err := os.Hostname()
	if err := errors.Join(err, os.Chmod(box.dir, 0o755), os.Mkdir(box.path("state"), 0o755), os.Mkdir(box.path("spool"), 0o755)); err != nil {
		return nil, err
	}
	host, _, _ = strings.Cut(host, ".")
	box.env = append(box.env, "LD_LIBRARY_PATH="+filepath.Dir(plugins[0])+":"+plugins[0],
		"SLURM_CONF="+box.write("slurm.conf", fmt.Sprintf(slurmConfig, host, box.dir, plugins[0], tasks+10_000)))
	socket := box.path("munge.sock")
	box.start(ctx, "usr/sbin/munged", "--foreground", "--socket="+socket, "--key-file="+box.write("munge.key", rand.Text()+rand.Text()),
		"--pid-file="+box.path("munge.pid"), "--seed-file="+box.path("munge.seed"))
	if err := retry(ctx, func() error {
		_, err := os.Stat(socket)
		return err
	}); err != nil {
		return nil, err
	}
	box.start(ctx, "usr/sbin/slurmctld-wlm", "-D")
	box.start(ctx, "usr/sbin/slurmd-wlm", "-D", "-d", filepath.Join(box.peer.Folder, "usr/sbin/slurmstepd-wlm"))
	s := &slurm{box}
	return s, s.awaitOutput(ctx, "idle", "usr/bin/sinfo", "--noheader", "--format=%T")
}

func (s *slurm) awaitOutput(ctx context.Context, want, program string, args ...string) error {
	return retry(ctx, func() error {
		output, err := s.box.output(ctx, program, args...)
		if err == nil && output != want {
			err = fmt.Errorf("%s says %.200q", program, output)
		}
		if err != nil {
			time.Sleep(squeuePause)
		}
		return err
	})
}

// start gives the job's last argument to a shell, as every Slurm job is a script.
func (s *slurm) start(ctx context.Context, job workload.Job) error {
	args := []string{"--job-name=" + job.Name, "--output=/dev/null", "--wrap=" + job.Argv[len(job.Argv)-1]}
	if job.Tasks > 1 {
		args = append(args, fmt.Sprint("--array=1-", job.Tasks))
	}
	_, err := s.box.output(ctx, "usr/bin/sbatch", args...)
	return err
}

func (s *slurm) awaitSuccess(ctx context.Context, job workload.Job) error {
	if err := s.awaitOutput(ctx, "", "usr/bin/squeue", "--noheader", "--name="+job.Name); err != nil {
		return err
	}
	output, err := s.box.output(ctx, "usr/bin/squeue", "--noheader", "--name="+job.Name, "--array", "--states=COMPLETED", "--format=%i")
	if completed := len(strings.Fields(output)); err == nil && completed != job.Tasks {
		err = fmt.Errorf("%d of the %d tasks of %s completed", completed, job.Tasks, job.Name)
	}
	return err
}
