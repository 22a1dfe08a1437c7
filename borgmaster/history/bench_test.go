package history

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"borgcell/cell"
)

var benchEvents = flag.Int("events", 2_000_000, "how many events BenchmarkScan looks through")

// placements returns commits of 1,000, as a busy cell makes fifty of in a second: jobs of 100 tasks and 200 owners, on 10,000 machines.
func placements() func(sequence uint64) []*cell.Event {
	random, machines, events := rand.New(rand.NewPCG(1, 2)), make([]string, 10_000), make([]*cell.Event, 1000)
	for i := range machines {
		machines[i] = fmt.Sprintf("machine-%05d", i)
	}
	for i := range events {
		events[i] = &cell.Event{Kind: "placed", Index: new(uint32(i % 100))}
	}
	return func(sequence uint64) []*cell.Event {
		var job string
		for i, event := range events {
			if number := int(sequence)*10 + i/100; i%100 == 0 {
				job = fmt.Sprintf("owner-%d/job-%d", number%200, number)
			}
			event.AtMs, event.Job, event.Machine = int64(sequence)*20, job, machines[random.IntN(len(machines))]
		}
		return events
	}
}

func BenchmarkAppend(b *testing.B) {
	store, err := Open(b.TempDir())
	check(b, err)
	defer store.Close()
	commit := placements()
	for sequence := uint64(1); b.Loop(); sequence++ {
		check(b, store.Append(sequence, commit(sequence)))
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/1000, "ns/event")
}

// BenchmarkScan finds the latest 100 that match, or all for a task and a kind that is absent.
func BenchmarkScan(b *testing.B) {
	store, err := Open(b.TempDir())
	check(b, err)
	defer store.Close()
	commit := placements()
	for sequence := uint64(1); sequence <= uint64(*benchEvents/1000); sequence++ {
		check(b, store.Append(sequence, commit(sequence)))
	}
	check(b, store.db.Flush())
	b.Logf("%d events take %s", *benchEvents, cell.FormatSize(int64(store.db.Metrics().DiskSpaceUsage())))
	for _, each := range []struct {
		name   string
		filter Filter
		want   int
	}{
		{"machine", Filter{Machine: "machine-00042"}, 100},
		{"owner", Filter{Owner: "owner-7"}, 100},
		{"oldest task", Filter{Job: "owner-10/job-10", Index: new(uint32(70))}, 1},
		{"first second", Filter{Until: time.UnixMilli(1000)}, 100},
		{"absent kind", Filter{Kinds: []string{"evicted"}}, 0},
	} {
		b.Run(each.name, func(b *testing.B) {
			for b.Loop() {
				found := 0
				check(b, store.Scan(b.Context(), each.filter, nil, func(Place, *cell.Event) bool {
					found++
					return found < 100
				}))
				if found != each.want {
					b.Fatalf("found %d", found)
				}
			}
		})
	}
}
