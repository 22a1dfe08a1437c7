//go:build linux

package faults_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// The faults of one lane follow each other. The lanes run at once, so up to three faults overlap.
type lane int

const (
	onMasters lane = iota
	onNetwork
	onMachines
	lanes
)

type kind struct {
	name string
	lane lane
	// replicated means that it needs several masters.
	replicated bool
	// cause returns once the fault has lasted long enough.
	cause func(*fault)
}

var kinds = []kind{
	{"kill a master", onMasters, false, func(f *fault) { f.signal(syscall.SIGKILL, f.master()); f.last() }},
	{"kill two masters", onMasters, true, func(f *fault) {
		first := f.master()
		f.signal(syscall.SIGKILL, first, f.oneOf(f.peersOf(first)))
		f.last()
	}},
	{"kill all masters", onMasters, false, func(f *fault) { f.signal(syscall.SIGKILL, f.masters...); f.last() }},
	{"terminate a master", onMasters, false, func(f *fault) { f.signal(syscall.SIGTERM, f.master()); f.last() }},
	{"pause a master", onMasters, false, func(f *fault) { f.suspend(f.master()); f.last() }},
	{"pause the leader until it is deposed", onMasters, true, func(f *fault) {
		leader := f.leader.Load()
		f.suspend(leader)
		f.lastUntilDeposed(leader)
	}},
	{"fill a master's disk", onMasters, false, func(f *fault) { f.fill(f.master()); f.last(); f.last() }},

	{"cut the leader from the masters until it is deposed", onNetwork, true, func(f *fault) {
		leader := f.leader.Load()
		f.filter(bothWays([]*daemon{leader}, f.peersOf(leader), dropped)...)
		f.lastUntilDeposed(leader)
	}},
	{"cut a master from the masters, one way", onNetwork, true, func(f *fault) {
		master := f.master()
		f.filter(bothWays([]*daemon{master}, f.peersOf(master), dropped)[f.dice.IntN(2)])
		f.last()
	}},
	{"cut two masters apart", onNetwork, true, func(f *fault) {
		master := f.master()
		f.filter(bothWays([]*daemon{master}, []*daemon{f.oneOf(f.peersOf(master))}, f.fate())...)
		f.last()
	}},
	// For long enough that the steady machines would lose their services, if no other master tried them.
	{"cut a master from the machines", onNetwork, true, func(f *fault) {
		f.filter(bothWays([]*daemon{f.master()}, f.machines, f.fate())...)
		pause(f.ctx, between(f.dice, 2*time.Second, 8*time.Second))
	}},
	{"cut a master from the machines, one way", onNetwork, false, func(f *fault) {
		f.filter(bothWays([]*daemon{f.master()}, f.machines, dropped)[f.dice.IntN(2)])
		f.last()
	}},
	{"lose packets everywhere", onNetwork, false, func(f *fault) {
		all := slices.Concat(f.masters, f.machines)
		f.filter(filter{all, all, sometimesDropped(5 + f.dice.IntN(35))})
		f.last()
	}},

	{"kill a borglet", onMachines, false, func(f *fault) { f.signal(syscall.SIGKILL, f.machine()); f.last() }},
	{"terminate a borglet", onMachines, false, func(f *fault) { f.signal(syscall.SIGTERM, f.machine()); f.last() }},
	{"pause a borglet", onMachines, false, func(f *fault) { f.suspend(f.machine()); f.last() }},
	{"fill a borglet's disk", onMachines, false, func(f *fault) { f.fill(f.machine()); f.last() }},
	{"cut a machine off, one way", onMachines, false, func(f *fault) {
		f.filter(bothWays([]*daemon{f.machine()}, f.masters, dropped)[f.dice.IntN(2)])
		f.last()
	}},
	{"kill a borglet until its tasks are replaced", onMachines, false, func(f *fault) {
		f.lastUntilReplaced(func(machine *daemon) { f.signal(syscall.SIGKILL, machine) })
	}},
	{"cut a machine off until its tasks are replaced", onMachines, false, func(f *fault) {
		fate := refused
		if f.number > faultsPerRound && f.dice.IntN(6) == 0 { // Silence takes half a minute to judge, which a short run cannot spare.
			fate = dropped
		}
		f.lastUntilReplaced(func(machine *daemon) { f.filter(bothWays([]*daemon{machine}, f.masters, fate)...) })
	}},
}

func chosenKinds() []kind {
	return slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool {
		return k.replicated && *masterCount == 1 || !strings.Contains(k.name, *onlyKinds)
	})
}

type plannedFault struct {
	kind
	number int
	dice   *rand.Rand
}

// planFaults deals every kind once, in a new order each time, until there are enough.
func planFaults(seed uint64, count int, deck []kind) []plannedFault {
	dice := rand.New(rand.NewPCG(seed, 0))
	plan := make([]plannedFault, cmp.Or(count, len(deck)))
	for i := range plan {
		if i%len(deck) == 0 {
			dice.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		plan[i] = plannedFault{deck[i%len(deck)], i + 1, rand.New(rand.NewPCG(seed, dice.Uint64()))}
	}
	return plan
}

// causeFaults returns when all have healed.
func (r *run) causeFaults(plan []plannedFault) {
	var running sync.WaitGroup
	for lane := range lanes {
		running.Go(func() {
			// The gaps let the cell work. A machine's faults do not keep it from that.
			longestGap := map[bool]time.Duration{true: time.Second, false: 4 * time.Second}[lane == onMachines]
			for _, planned := range plan {
				if planned.lane == lane && pause(r.ctx, between(planned.dice, 300*time.Millisecond, longestGap)) {
					(&fault{run: r, plannedFault: planned}).happen()
				}
			}
		})
	}
	running.Wait()
}

// fault is one that is under way.
type fault struct {
	*run
	plannedFault
	cures []func() error
}

func (f *fault) happen() {
	f.cause(f)
	var err error
	for _, cure := range f.cures {
		err = errors.Join(err, cure())
	}
	if err != nil {
		f.fail("healing fault %d: %v", f.number, err)
	}
	f.note("fault %d is over", f.number)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.caused[f.name]++
}

func (f *fault) began(detail string, cure func() error, err error) {
	if f.note("fault %d, %s: %s", f.number, f.name, detail); err != nil {
		f.fail("causing fault %d: %v", f.number, err)
		return
	}
	f.cures = append(f.cures, cure)
}

func (f *fault) oneOf(daemons []*daemon) *daemon { return daemons[f.dice.IntN(len(daemons))] }
func (f *fault) machine() *daemon                { return f.oneOf(f.shakyMachines) }
func (f *fault) fate() string                    { return []string{dropped, refused}[f.dice.IntN(2)] }

// master prefers the leader.
func (f *fault) master() *daemon {
	if other := f.oneOf(f.masters); f.dice.IntN(2) == 0 {
		return other
	}
	return f.leader.Load()
}

func (f *fault) peersOf(master *daemon) []*daemon {
	return slices.DeleteFunc(slices.Clone(f.masters), func(d *daemon) bool { return d == master })
}

func (f *fault) signal(signal syscall.Signal, daemons ...*daemon) {
	for _, d := range daemons {
		f.began(d.name, d.stop(signal), nil)
	}
}

func (f *fault) suspend(d *daemon) {
	resume := d.suspend()
	f.began(d.name, func() error { resume(); return nil }, nil)
}

func (f *fault) fill(d *daemon) {
	greedy := f.dice.IntN(2) == 0
	free, err := d.fillDisk(greedy)
	f.began(fmt.Sprintf("%s (and what it frees: %t)", d, greedy), free, err)
}

func (f *fault) filter(filters ...filter) {
	var details []string
	for _, each := range filters {
		details = append(details, fmt.Sprint(each.from, " to ", each.to, " ", each.fate))
	}
	remove, err := applyFilters(f.number, filters)
	f.began(strings.Join(details, ", "), remove, err)
}

func (f *fault) last() { pause(f.ctx, between(f.dice, time.Second, 3*time.Second)) }

// lastUntil has a limit, since the other lanes' faults may keep the cell from reacting.
func (f *fault) lastUntil(limit time.Duration, done func() bool) {
	for deadline := time.Now().Add(limit); !done() && time.Now().Before(deadline) && pause(f.ctx, 100*time.Millisecond); {
	}
}

// lastUntilDeposed also leaves the new leader time to write what the old one knows nothing of.
func (f *fault) lastUntilDeposed(leader *daemon) {
	f.lastUntil(5*time.Second, func() bool { return f.leader.Load() != leader })
	pause(f.ctx, between(f.dice, 200*time.Millisecond, 800*time.Millisecond))
}

// lastUntilReplaced strikes the machine on which the roamer runs, until it runs on the other.
func (f *fault) lastUntilReplaced(strike func(*daemon)) {
	roamerOn := func(machine *daemon) (attempt int) {
		for _, p := range census() {
			if p.job == roamer && p.machine == machine.name {
				attempt = max(attempt, p.attempt)
			}
		}
		return attempt
	}
	machine := slices.MaxFunc(f.shakyMachines, func(a, b *daemon) int { return roamerOn(a) - roamerOn(b) })
	attempt := roamerOn(machine)
	strike(machine)
	f.lastUntil(time.Minute, func() bool {
		return slices.ContainsFunc(f.shakyMachines, func(other *daemon) bool { return other != machine && roamerOn(other) > attempt })
	})
	f.last() // For a task that must not be replaced to show up, if it was.
}
