package state

import (
	"borgcell/cell"
	"borgcell/quota"
)

// stakeKey is an owner in one band and one pool. What it has in another pool is no loss to those it competes with here.
type stakeKey struct {
	AccountKey
	pool string
	// Opportunistic tasks compete only with each other.
	opportunistic bool
}

// stake is what placements take that are not stopping, and what holds keep.
type stake struct {
	placed, held cell.Amount
	placements   int
}

func (c *Cell) stakeOf(spec *cell.JobSpec) *stake {
	key := stakeKey{accountKeyOf(spec), spec.Pool, spec.Opportunistic}
	if c.stakes[key] == nil {
		c.stakes[key] = &stake{}
	}
	return c.stakes[key]
}

// Share returns the weighted dominant share that a class's owner has of its pool, in its band.
func (c *Cell) Share(class *Class) float64 { return c.share(class, class.stake.placed) }

// ShareWithHeld is what Share will be once the owner's holds have been filled.
func (c *Cell) ShareWithHeld(class *Class) float64 {
	return c.share(class, class.stake.placed.Plus(class.stake.held))
}

func (c *Cell) share(class *Class, amount cell.Amount) float64 {
	return quota.Share(amount, class.stake.placements, c.poolCapacity[class.Pool], c.owners[class.Owner].Weight)
}

// ShareWith is what Share would be if the owner had more tasks, which together take an amount.
func (c *Cell) ShareWith(class *Class, tasks int, amount cell.Amount) float64 {
	return quota.Share(class.stake.placed.Plus(amount), class.stake.placements+tasks, c.poolCapacity[class.Pool], c.owners[class.Owner].Weight)
}
