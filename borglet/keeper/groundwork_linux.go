package keeper

import (
	"fmt"
	"log"
	"sync"
	"time"
)

// successorsHeadStart puts off the clearing up after a queued task. Removing a cgroup or a namespace takes the kernel locks that the next task's start needs.
const successorsHeadStart = 8 * time.Millisecond

// groundwork is the cgroup and the namespaces of a launch that is expected. Made while the task waits, they are no part of its start.
// It is not a claim: whatever of it fails, the launch does again and reports.
type groundwork struct {
	command Command
	laying  sync.WaitGroup
	// These are set once it is laid. scope is empty if it has no namespaces.
	grouped bool
	scope   string
}

// expected is by launch, and belongs to the goroutine that serves one borglet.
type expected map[Key]*groundwork

func (k *keeper) lay(key Key, command Command) *groundwork {
	g := &groundwork{command: command}
	g.laying.Go(func() {
		g.grouped = command.Group != nil && command.Group.Create() == nil
		k.spawner.call(func(thread *spawningThread) {
			if thread.home == nil {
				return
			}
			defer thread.home.comeBack()
			if scope := fmt.Sprintf("launch %d.%d", key.Placement, key.Restarts); k.spawner.shm.enter(scope) == nil {
				g.scope = scope
			}
		})
	})
	return g
}

// take returns nil for a launch that was not expected.
func (e expected) take(key Key) *groundwork {
	g := e[key]
	delete(e, key)
	return g
}

// scrap is for a launch that does not come.
func (k *keeper) scrap(g *groundwork) {
	if g == nil {
		return
	}
	g.laying.Wait()
	if k.spawner.shm.release(g.scope); g.command.Group != nil {
		if err := g.command.Group.Remove(); err != nil {
			log.Printf("a task that never started has left its cgroup behind: %v", err)
		}
	}
}

// startOn is start, on groundwork if there is any.
func (k *keeper) startOn(g *groundwork, l *launch, command Command) {
	if g != nil {
		g.laying.Wait()
		defer k.spawner.shm.release(g.scope)
		command.Scope, command.grouped, command.awaited = g.scope, g.grouped, true
	}
	k.start(l, command)
}
