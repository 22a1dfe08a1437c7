// Scheduler is an outside scheduler. It puts each task on the cheapest of a few machines, by their
// attribute "price", and when there is room nowhere it evicts work of a lower priority.
package main

import (
	"cmp"
	"context"
	"flag"
	"log"
	"math"
	"slices"
	"strconv"

	"borgcell/cell"
	"borgcell/schedulers/outside"
	"borgcell/schedulers/protocol"
	"borgcell/state"
)

var (
	name     = flag.String("name", "", "the name that jobs know it by, if it runs with an admin's credentials")
	choices  = flag.Int("choices", 8, "how many machines to compare for each task")
	reckless = flag.Bool("reckless", false, "also claim what the cell must refuse, to see that it does")
)

func main() {
	flag.Parse()
	client, err := outside.Connect(*name)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(client.Schedule(context.Background(), plan))
}

func plan(round *outside.Round) {
	for job := range round.Jobs() {
		for index := range round.Pending(job) {
			if !placeCheaply(round, job, index) && !placeByEvicting(round, job, index) {
				if *reckless {
					overreach(round, job, index)
				}
				break // The job's other tasks are as large.
			}
		}
	}
}

func placeCheaply(round *outside.Round, job *state.Job, index uint32) bool {
	machines := round.Candidates(job, index, *choices)
	return len(machines) > 0 && round.Place(job, index, slices.MinFunc(machines, func(a, b *state.Machine) int {
		return cmp.Compare(price(a), price(b))
	}))
}

// price puts machines that state none last.
func price(m *state.Machine) float64 {
	if text, stated := m.Info.Attrs["price"]; stated {
		if price, err := strconv.ParseFloat(text, 64); err == nil {
			return price
		}
	}
	return math.Inf(1)
}

// placeByEvicting names all that may go, oldest first. The cell evicts only as many as it takes, from the end.
func placeByEvicting(round *outside.Round, job *state.Job, index uint32) bool {
	for m := range round.Cell.Machines() {
		if _, helps := m.EvictionLevel(job.Class, false); !helps {
			continue
		}
		var victims []uint64
		for _, occupant := range round.Cell.Occupants(m) {
			if cell.Evicts(job.Class.Priority, occupant.Priority()) {
				victims = append(victims, occupant.Id)
			}
		}
		if round.Place(job, index, m, victims...) {
			return true
		}
	}
	return false
}

// overreach claims room that a machine does not have, and a task that quota was never charged for.
func overreach(round *outside.Round, job *state.Job, index uint32) {
	for m := range round.Cell.Machines() {
		round.Insist(&protocol.Claim{Job: job.Name, Index: index, Machine: m.Name})
		round.Insist(&protocol.Claim{Job: job.Name, Index: job.Replicas, Machine: m.Name})
		break
	}
}
