//go:build linux

// Package faults_test runs a replicated cell under load and seeded faults. docs/faults.md says what it checks.
package faults_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	faultCount  = flag.Int("faults", 0, "how many faults to cause (default one of each kind)")
	seed        = flag.Uint64("seed", 0, "chooses the faults and the requests (default a random one)")
	onlyKinds   = flag.String("only", "", "cause only the kinds of fault whose names contain this `text`")
	masterCount = flag.Int("masters", 3, "how many masters to run")
	plantName   = flag.String("plant", "", "build the masters with this `bug`, which the test must then find: fencing or early-reply")
)

const (
	// faultsPerRound is how many faults there are between two checks of the whole cell.
	faultsPerRound = 60
	// patience bounds each wait for a cell that has no faults. It is there to end a run that hangs, not to time any.
	patience = 3 * time.Minute
)

func TestCellSurvivesFaults(t *testing.T) {
	dir := os.Getenv(sandboxVariable)
	if dir == "" {
		runInSandbox(t)
		return
	}
	r := newRun(t, dir)
	r.startCell()
	r.startStandingJobs()
	plan := planFaults(*seed, *faultCount, chosenKinds())
	for round := range slices.Chunk(plan, faultsPerRound) {
		r.round++
		stopWorkload := r.startWorkload()
		r.causeFaults(round)
		stopWorkload()
		r.checkLinearizable()
		r.awaitConvergence()
		r.checkHistory()
		if r.checkLedger(); !t.Failed() {
			r.checkStored()
		}
		if t.Failed() {
			return
		}
		r.announce("round %d passed, after %d of %d faults", r.round, round[len(round)-1].number, len(plan))
	}
	if *onlyKinds == "" && len(plan) >= len(chosenKinds()) {
		r.checkCoverage()
	}
}

// run is one cell and all that has been seen of it.
type run struct {
	t *testing.T
	// ctx ends at the first failure, or with the test.
	ctx   context.Context
	abort context.CancelFunc
	// dir holds bin, logs and live, which is in memory.
	dir   string
	began time.Time
	round int

	cluster
	registers registers
	promises  promises
	history   history
	// anchors are the first processes of the services that must never restart.
	anchors      []process
	launchesSeen int

	mu       sync.Mutex
	timeline []string
	tally    map[string]int
	caused   map[string]int
}

func newRun(t *testing.T, dir string) *run {
	r := &run{t: t, dir: dir, began: time.Now(), tally: map[string]int{}, caused: map[string]int{}}
	r.ctx, r.abort = context.WithCancel(t.Context())
	t.Cleanup(r.report)
	return r
}

func (r *run) path(names ...string) string { return filepath.Join(r.dir, filepath.Join(names...)) }

// random returns a source that depends only on the seed, the round and a number.
func (r *run) random(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(*seed, uint64(r.round)<<32|uint64(stream)))
}

// note adds to the timeline, with the time as the daemons' logs have it.
func (r *run) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timeline = append(r.timeline, clock(time.Now())+" "+fmt.Sprintf(format, args...))
}

func clock(t time.Time) string { return t.Format("15:04:05.000") }

func (r *run) announce(format string, args ...any) {
	r.note(format, args...)
	r.t.Logf("%v: %s", time.Since(r.began).Round(time.Second), fmt.Sprintf(format, args...))
}

// violated fails the test and lets the round's other checks go on.
func (r *run) violated(format string, args ...any) {
	r.t.Helper()
	message, _, _ := strings.Cut(fmt.Sprintf(format, args...), "\n")
	r.note("FAILED: %s", message)
	r.t.Errorf(clock(time.Now())+" "+format, args...)
}

// fail ends the run, from any goroutine. Later failures would only follow from the first.
func (r *run) fail(format string, args ...any) {
	r.t.Helper()
	if r.ctx.Err() == nil {
		r.abort()
		r.violated(format, args...)
	}
}

// must is for the test's own goroutine.
func (r *run) must(err error) {
	r.t.Helper()
	if err != nil {
		r.fail("%v", err)
	}
	if r.ctx.Err() != nil {
		r.t.FailNow()
	}
}

// await waits until a condition has no complaint.
func (r *run) await(what string, condition func() error) {
	r.t.Helper()
	deadline := time.Now().Add(patience)
	for err := condition(); err != nil; err = condition() {
		if !pause(r.ctx, 200*time.Millisecond) {
			r.t.FailNow()
		}
		if time.Now().After(deadline) {
			r.violated("gave up waiting until %s: %v", what, err)
			r.keepEvidenceOfHang()
			r.t.FailNow()
		}
	}
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// What is tallied. A run that causes every kind of fault must see each of the first group.
const (
	acknowledged  = "acknowledged writes"
	retried       = "writes acknowledged on a retry"
	reads         = "reads"
	uploads       = "packages uploaded"
	refusals      = "refusals for quota"
	launches      = "launches"
	preemptions   = "preemptions"
	replacements  = "tasks replaced from lost machines"
	leaderChanges = "leader changes"

	abandoned = "writes abandoned with an unknown outcome"
	diskExits = "exits on a full disk"
	events    = "events in the history"
)

func (r *run) count(what string, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tally[what] += n
}

func (r *run) checkCoverage() {
	wanted := []string{acknowledged, retried, reads, uploads, refusals, launches, preemptions, replacements}
	if len(r.masters) > 1 {
		wanted = append(wanted, leaderChanges)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, what := range wanted {
		if r.tally[what] == 0 {
			r.t.Errorf("the run had no %s, so it shows too little", what)
		}
	}
}

// report runs last, when nothing else does.
func (r *run) report() {
	var summary strings.Builder
	for _, counts := range []map[string]int{r.caused, r.tally} {
		for _, what := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(&summary, "\n%7d %s", counts[what], what)
		}
		summary.WriteString("\n")
	}
	r.t.Logf("seed %d, %d masters, %v:%s", *seed, *masterCount, time.Since(r.began).Round(time.Second), &summary)
	if r.t.Failed() {
		r.keep("timeline", strings.Join(r.timeline, "\n"))
		r.t.Logf("the timeline ends:\n%s", strings.Join(r.timeline[max(0, len(r.timeline)-60):], "\n"))
	}
}

// keep adds a file to the logs, and returns its path.
func (r *run) keep(name, text string) string {
	path := r.path("logs", name)
	if err := os.WriteFile(path, []byte(text+"\n"), 0o644); err != nil {
		r.t.Error(err)
	}
	return path
}
