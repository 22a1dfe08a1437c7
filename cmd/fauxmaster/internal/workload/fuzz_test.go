package workload

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"borgcell/constraints"
)

func FuzzTraces(f *testing.F) {
	f.Add("n,8000,1024,2,T4", "p,500,64,1,250,T4|V100,LS,Running,0,1,0")
	f.Add("0,1,0,a,0.5,0.5", "0,,1,0,1,1,u,0,9,0.1,0.1,0,1\n700000000,,1,0,1,4,u,0,9,0.1,0.1,0,1")
	f.Add("", "; MaxProcs: 4\n1 0 -1 10 2 -1 -1 2 20 -1 1 7 -1 -1 -1 -1 -1 -1")
	f.Fuzz(func(t *testing.T, machineRows, jobRows string) {
		dir := t.TempDir()
		machines, jobs := filepath.Join(dir, "machines"), filepath.Join(dir, "jobs")
		if err := errors.Join(os.WriteFile(machines, []byte(machineRows), 0o644), os.WriteFile(jobs, []byte(jobRows), 0o644)); err != nil {
			t.Fatal(err)
		}
		for _, read := range []func(machines, jobs string) (*Trace, error){ReadOpenB, ReadGoogle, func(_, jobs string) (*Trace, error) { return ReadSWF(jobs) }} {
			trace, err := read(machines, jobs)
			if err != nil {
				continue
			}
			var last time.Duration
			for _, job := range trace.Jobs {
				timed := job.Runs == nil || len(job.Runs) == int(job.Spec.GetReplicas()) && slices.Min(job.Runs) >= 0
				if problems := job.Spec.Problems(constraints.Check); len(problems) > 0 || job.Submitted < last || !timed {
					t.Fatalf("the job %v has the problems %v", job, problems)
				}
				last = job.Submitted
			}
		}
	})
}
