//go:build linux

package faults_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"borgcell/cell"
	"borgcell/cell/api"
)

const registersPerRound = 3

// registers are services that fit no machine. Scale swaps a count for one that was never used before, and ListJobs
// reads it. Each round has new ones, which keeps histories short.
type registers struct {
	mu        sync.Mutex
	names     []string
	lastValue uint32
	accesses  map[string][]access
}

// access is a read or a swap, with all of its retries.
type access struct {
	// wrote is zero in a read.
	wrote, saw uint32
	// inDoubt marks a swap that was given up. It saw nothing, and may take effect at any later time, or never.
	inDoubt      bool
	began, ended time.Time
	via          string
}

func (a access) String() string {
	what := fmt.Sprintf("swap %d for %d", a.saw, a.wrote)
	if a.wrote == 0 {
		what = fmt.Sprint("read ", a.saw)
	} else if a.inDoubt {
		what = fmt.Sprint("perhaps write ", a.wrote)
	}
	return fmt.Sprintf("%s to %s %s, through %s", clock(a.began), clock(a.ended), what, a.via)
}

func (r *run) openRegisters() {
	r.registers = registers{accesses: map[string][]access{}}
	var specs []*cell.JobSpec
	for i := range registersPerRound {
		name := fmt.Sprintf("admin/register-%d-%d", r.round, i)
		r.registers.names, specs = append(r.registers.names, name), append(specs, r.idleSpec(name))
	}
	_, err := r.caller(r.admin, 0).submit(specs...)
	r.must(err)
}

func (all *registers) newValue() uint32 {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.lastValue++
	return all.lastValue
}

func (all *registers) record(name string, a access) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.accesses[name] = append(all.accesses[name], a)
}

func (c *caller) anyRegister() string { return c.registers.names[c.dice.IntN(registersPerRound)] }

func (c *caller) swapRegister() error {
	name, value, began := c.anyRegister(), c.registers.newValue(), time.Now()
	c.impatient = c.dice.IntN(3) == 0
	reply, err := write(c, api.MasterClient.Scale, &api.ScaleRequest{RequestId: requestID(), Job: name, Replicas: value})
	switch {
	case inDoubt(err):
		c.count(abandoned, 1)
	case err != nil:
		return fmt.Errorf("scaling %s: %w", name, err)
	default:
		c.promises.expect(name, "scaled", fmt.Sprintf("from %d to %d", reply.Before, value))
	}
	c.registers.record(name, access{wrote: value, saw: reply.GetBefore(), inDoubt: err != nil, began: began, ended: time.Now(), via: c.via})
	return nil
}

// readRegister stays with its home, so that each master is read whatever its plight.
func (c *caller) readRegister() error {
	c.impatient = true
	if err := c.insist(func(ctx context.Context, way route) error { return c.read(ctx, way, c.anyRegister()) }); !inDoubt(err) {
		return err
	}
	return nil
}

func (r *run) read(ctx context.Context, way route, name string) error {
	began := time.Now()
	jobs, err := way.jobs(ctx, name)
	if err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	r.count(reads, 1)
	r.registers.record(name, access{saw: jobs[0].Replicas, began: began, ended: time.Now(), via: way.name})
	return nil
}

func (r *run) checkLinearizable() {
	for _, name := range r.registers.names {
		for _, way := range r.admin {
			r.await(way.name+" answers again", func() error {
				ctx, cancel := context.WithTimeout(r.ctx, callTimeout)
				defer cancel()
				return r.read(ctx, way, name)
			})
		}
		accesses := r.registers.accesses[name]
		if problem := linearize(accesses); problem != "" {
			path := r.keep(strings.ReplaceAll(name, "/", "-"), lines(accesses))
			r.violated("the history of %s is not linearizable: %s\nAll of it is in %s", name, problem, path)
		}
	}
	_, err := write(r.caller(r.admin, 0), api.MasterClient.Stop, &api.StopRequest{RequestId: requestID(), Jobs: r.registers.names})
	r.must(err)
}

func lines[T any](items []T) string {
	var text strings.Builder
	for _, item := range items {
		fmt.Fprintln(&text, item)
	}
	return text.String()
}

var registerModel = porcupine.Model{
	Init: func() any { return uint32(0) },
	Step: func(state, input, _ any) (bool, any) {
		value, a := state.(uint32), input.(access)
		return a.inDoubt || a.saw == value, cmp.Or(a.wrote, value)
	},
}

// linearize says what is wrong with the history of a register that began at zero, if anything.
//
// Swaps in doubt would make the search exponential. But values are unique, so one whose value nobody saw
// can be left out, and any other took effect before the first access that saw it had ended.
func linearize(accesses []access) (problem string) {
	slices.SortFunc(accesses, func(a, b access) int { return a.began.Compare(b.began) })
	firstSeen := map[uint32]time.Time{}
	for _, a := range accesses {
		if seen, ok := firstSeen[a.saw]; !a.inDoubt && (!ok || a.ended.Before(seen)) {
			firstSeen[a.saw] = a.ended
		}
	}
	var operations []porcupine.Operation
	for _, a := range accesses {
		ended, counts := a.ended, true
		if a.inDoubt {
			ended, counts = firstSeen[a.wrote]
		}
		if call := a.began.Sub(accesses[0].began); counts {
			operations = append(operations, porcupine.Operation{Input: a, Call: int64(call), Return: int64(max(call, ended.Sub(accesses[0].began)))})
		}
	}
	result, info := porcupine.CheckOperationsVerbose(registerModel, operations, patience)
	switch result {
	case porcupine.Ok:
		return ""
	case porcupine.Unknown:
		return "the search for an order took too long"
	}
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	const context = 5
	var before, stuck []any
	for _, i := range longest[max(0, len(longest)-context):] {
		before = append(before, operations[i].Input)
	}
	for i, operation := range operations {
		if len(stuck) < context && !slices.Contains(longest, i) {
			stuck = append(stuck, operation.Input)
		}
	}
	return fmt.Sprintf("the longest order ends with\n%sand none of these can follow:\n%s", lines(before), lines(stuck))
}

func TestLinearizeAllowsForDoubtAndNothingElse(t *testing.T) {
	at := func(second int, a access) access {
		a.began = time.Unix(int64(second), 0)
		a.ended = a.began.Add(time.Second / 2)
		return a
	}
	for name, c := range map[string]struct {
		history      []access
		linearizable bool
	}{
		"a write in doubt never happens":  {[]access{at(1, access{wrote: 1, inDoubt: true}), at(2, access{saw: 0})}, true},
		"a write in doubt happens late":   {[]access{at(1, access{wrote: 1, inDoubt: true}), at(2, access{wrote: 2}), at(3, access{saw: 1})}, true},
		"a write in doubt happens twice":  {[]access{at(1, access{wrote: 1, inDoubt: true}), at(2, access{wrote: 2, saw: 1}), at(3, access{saw: 1})}, false},
		"a write is seen before it began": {[]access{at(1, access{saw: 1}), at(2, access{wrote: 1, inDoubt: true})}, false},
		"a read is stale":                 {[]access{at(1, access{wrote: 1}), at(2, access{saw: 0}), at(3, access{saw: 1})}, false},
		"a write is lost":                 {[]access{at(1, access{wrote: 1}), at(2, access{wrote: 2})}, false},
	} {
		if problem := linearize(c.history); (problem == "") != c.linearizable {
			t.Errorf("%s: linearizable should be %t, and the problem is %q", name, c.linearizable, problem)
		}
	}
}
