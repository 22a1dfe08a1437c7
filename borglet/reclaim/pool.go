package reclaim

import (
	"math"

	"borgcell/cell"
)

// pool adds up the tasks that do not hold their whole limit, to predict their joint peak.
type pool struct {
	outlooks [resources]outlook
	// reserved is the sum of the tasks' own reservations.
	reserved  cell.Amount
	jobIndex  map[string]int
	jobBursts [][resources]float64
}

func (p *pool) reset() {
	clear(p.jobIndex)
	*p = pool{jobIndex: p.jobIndex, jobBursts: p.jobBursts[:0]}
}

// add counts a task in, and sets its own reservation.
func (p *pool) add(job string, r *record, slot int) {
	index, known := p.jobIndex[job]
	if !known {
		index = len(p.jobBursts)
		p.jobIndex[job] = index
		p.jobBursts = append(p.jobBursts, [resources]float64{})
	}
	for d := range resources {
		outlook, burst := r.outlook(d, slot)
		r.reservation[d] = outlook.reservation(burst)
		p.reserved[d] += r.reservation[d]
		p.outlooks[d].add(&outlook)
		p.jobBursts[index][d] += burst
	}
}

func (p *pool) reclaimed() cell.Amount {
	var reclaimed cell.Amount
	for d := range resources {
		// A job's tasks burst together. Jobs burst independently, so theirs add as variances do.
		var squares float64
		for _, bursts := range p.jobBursts {
			squares += bursts[d] * bursts[d]
		}
		joint := &p.outlooks[d]
		reclaimed[d] = joint.limit - min(p.reserved[d], joint.reservation(math.Sqrt(squares)))
	}
	return reclaimed
}
