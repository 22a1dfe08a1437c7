//go:build linux

package faults_test

// This file looks at tasks from their own side: their processes, and what they write. The cell has no say in either.

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"borgcell/cmd/internal/testbed"
)

// process is one launch of a task.
type process struct {
	job, index, machine string
	attempt, pid        int
}

func (p process) task() string { return p.job + "/" + p.index }

func (p process) String() string {
	return fmt.Sprintf("%s (attempt %d, pid %d on %s)", p.task(), p.attempt, p.pid, p.machine)
}

// census returns the processes of tasks that were all alive at one moment.
func census() []process {
	var found []process
	all, _ := procfs.AllProcs() // With none, the anchors are missed.
	for _, candidate := range all {
		if stat, err := candidate.Stat(); err != nil || stat.Session != stat.PID {
			continue
		}
		environment, _ := candidate.Environ() // It may have gone.
		variables := map[string]string{}
		for _, entry := range environment {
			name, value, _ := strings.Cut(entry, "=")
			variables[name] = value
		}
		if attempt, err := strconv.Atoi(variables["BORG_ATTEMPT"]); err == nil {
			found = append(found, process{variables["BORG_JOB"], variables["BORG_TASK_INDEX"], variables["BORG_MACHINE"], attempt, candidate.PID})
		}
	}
	return slices.DeleteFunc(found, func(p process) bool { return !testbed.Alive(p.pid) })
}

// checkProcesses holds at every moment.
func (r *run) checkProcesses() {
	running, used := census(), map[string]int64{}
	for _, p := range running {
		if used[p.machine] += cpuOf(p.job); used[p.machine] > machineCPUMillis {
			r.fail("%s is overcommitted. These run:\n%s", p.machine, lines(running))
		}
		if (p.job == anchor || p.job == singleton) && !slices.Contains(r.anchors, p) {
			r.fail("a service that should have stayed put was started again as %s. It began as:\n%s", p, lines(r.anchors))
		}
	}
	for _, p := range r.anchors {
		if !testbed.Alive(p.pid) {
			r.fail("a service that should have stayed put has ended: %s", p)
		}
	}
}

func (r *run) ledgerFile() string { return r.path("live", "ledger") }

func (r *run) makeLedger() error {
	locks := r.path("live", "locks")
	return errors.Join(os.WriteFile(r.ledgerFile(), nil, 0o600), os.Chmod(r.ledgerFile(), 0o666), os.Mkdir(locks, 0o700), os.Chmod(locks, 0o777))
}

// signLedger returns the start of a task's script. A task's folder is named for its placement. An exclusive
// task also takes a lock, which the kernel keeps for as long as the task runs.
func (r *run) signLedger(exclusive bool) string {
	script := "company=alone\n"
	if exclusive {
		script += fmt.Sprintf(`exec 9>>"%s/${BORG_JOB#*/}.$BORG_TASK_INDEX"; flock -n 9; [ $? = 1 ] && company=twin`+"\n", r.path("live", "locks"))
	}
	return script + fmt.Sprintf(`echo "$BORG_JOB $BORG_TASK_INDEX $BORG_MACHINE $BORG_ATTEMPT $$ ${PWD##*/} $company" >>"%s"`+"\n", r.ledgerFile())
}

func (r *run) checkLedger() {
	r.checkProcesses()
	text, err := os.ReadFile(r.ledgerFile())
	r.must(err)
	byPlacement, byAttempt, ran := map[string]process{}, map[string]process{}, map[string]bool{}
	var problems []string
	count := 0
	for line := range strings.Lines(string(text)) {
		var p process
		var placement, company string
		if _, err := fmt.Sscan(line, &p.job, &p.index, &p.machine, &p.attempt, &p.pid, &placement, &company); err != nil {
			r.must(fmt.Errorf("the ledger has the line %q: %w", line, err))
		}
		if company != "alone" {
			problems = append(problems, fmt.Sprintf("an at_most_once task ran twice at once: %s found its lock taken", p))
		}
		if other, ok := byPlacement[placement]; ok && (other.task() != p.task() || other.machine != p.machine || other.attempt >= p.attempt) {
			problems = append(problems, fmt.Sprintf("placement %s was launched twice: as %s, and as %s", placement, other, p))
		}
		// A task that is scaled away or taken down counts its attempts from 1 when it comes back.
		attempt := fmt.Sprint(p.task(), " ", p.attempt)
		if other, ok := byAttempt[attempt]; ok && p.job != web && p.job != toggled {
			problems = append(problems, fmt.Sprintf("an attempt was launched twice: as %s, and as %s", other, p))
		}
		byPlacement[placement], byAttempt[attempt], ran[p.task()] = p, p, true
		count++
	}
	for job, replicas := range r.promises.batches {
		for index := range replicas {
			if task := fmt.Sprint(job, "/", index); !ran[task] {
				problems = append(problems, task+" was acknowledged, and never ran")
			}
		}
	}
	r.count(launches, count-r.launchesSeen)
	r.launchesSeen = count
	r.violatedBy(problems, "ledger", string(text))
}

// violatedBy reports the first few problems, and keeps their evidence.
func (r *run) violatedBy(problems []string, name, evidence string) {
	r.t.Helper()
	if len(problems) > 0 {
		r.violated("%sThat is from %d problems in %s", lines(problems[:min(len(problems), 10)]), len(problems), r.keep(name, evidence))
	}
}
