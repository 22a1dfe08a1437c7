package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
)

// Pools returns the names of the pools that have machines or a list of owners.
func (c *Cell) Pools() []string {
	var names []string
	for name := range c.pools {
		names = append(names, name)
	}
	for m := range c.Machines() {
		if m.Info.Pool != "" {
			names = append(names, m.Info.Pool)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// PoolOwners returns who may use a pool, or nothing if anyone may.
func (c *Cell) PoolOwners(name string) []string { return c.pools[name].GetOwners() }

func (p *Pool) admits(owner string) bool { return p == nil || slices.Contains(p.Owners, owner) }

func (c *Cell) setPool(pool *Pool, keep bool) *Pool {
	old := swap(&c.pools, pool.Name, pool, keep)
	for _, class := range c.classes {
		class.barred = !c.pools[class.Pool].admits(class.Owner)
	}
	for m := range c.Machines() {
		if m.Info.Pool == pool.Name {
			c.touch(m)
			c.assessMachine(m)
		}
	}
	return old
}

// SetPool says who may use a pool. Others' tasks that run there stay, but no more are placed.
func (tx *Tx) SetPool(name string, owners []string) error {
	if err := cell.CheckLabel(name); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	for _, owner := range owners {
		if _, err := tx.FindOwner(owner); err != nil {
			return err
		}
	}
	owners = slices.Compact(slices.Sorted(slices.Values(owners)))
	if slices.Equal(owners, tx.PoolOwners(name)) {
		return nil
	} else if len(owners) > 0 {
		tx.put((&Pool{Name: name, Owners: owners}).record())
	} else {
		tx.remove(tx.pools[name].record())
	}
	tx.log(&cell.Event{Kind: "pool", Message: fmt.Sprintf("the pool %s is for %s", name, cmp.Or(strings.Join(owners, ", "), "anyone"))})
	return nil
}

func (c *Cell) checkPool(spec *cell.JobSpec) error {
	if pool := c.pools[spec.Pool]; !pool.admits(spec.Owner) {
		return status.Errorf(codes.PermissionDenied, "the pool %s is only for %s, and %s belongs to %s", pool.Name, strings.Join(pool.Owners, ", "), spec.JobName(), spec.Owner)
	}
	return nil
}
