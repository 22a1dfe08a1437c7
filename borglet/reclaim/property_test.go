package reclaim

import (
	"flag"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"borgcell/cell"
)

// The same cases run every time, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

var (
	windows = rapid.SampledFrom([]time.Duration{time.Millisecond, 2 * time.Second, DefaultWindow})
	steps   = rapid.SampledFrom([]time.Duration{0, time.Second, 7 * time.Second, 5 * time.Minute, time.Hour, 3 * day, -time.Second, -day})
	amounts = rapid.Custom(func(t *rapid.T) cell.Amount {
		return cell.Amount{
			cell.CPU:  rapid.Int64Range(0, 64_000).Draw(t, "cpu"),
			cell.RAM:  rapid.Int64Range(0, cell.TiB).Draw(t, "ram"),
			cell.Disk: rapid.Int64Range(0, cell.TiB).Draw(t, "disk"),
		}
	})
)

// churn has tasks come, go, restart and change, and moves the clock.
func (m *machine) churn(t *rapid.T) {
	id := rapid.Uint64Range(0, 5).Draw(t, "id")
	i := slices.IndexFunc(m.tasks, func(task Task) bool { return task.ID == id })
	switch change := rapid.SampledFrom([]string{"use", "use", "use", "resize", "restart", "opt", "go"}).Draw(t, "change"); {
	case i < 0:
		job := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "job")
		m.tasks = append(m.tasks, Task{ID: id, Job: job, Limit: amounts.Draw(t, "limit"), Started: m.now})
	case change == "use":
		m.tasks[i].Usage = amounts.Draw(t, "usage")
	case change == "resize":
		m.tasks[i].Limit = amounts.Draw(t, "limit")
	case change == "restart":
		m.tasks[i].Started = m.now
	case change == "opt":
		m.tasks[i].OptOut = !m.tasks[i].OptOut
	default:
		m.tasks = slices.Delete(m.tasks, i, i+1)
	}
	m.sample(steps.Draw(t, "step"))
}

func TestReservationsStayBetweenUsageAndLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine(windows.Draw(t, "window"), 0)
		t.Repeat(map[string]func(*rapid.T){"churn": m.churn, "": func(t *rapid.T) {
			for d := range cell.Dimensions {
				var used, reserved, largest int64
				for _, task := range m.tasks {
					least, got := min(task.Usage[d], task.Limit[d]), m.Reservation(task.ID)[d]
					if task.OptOut || d >= resources {
						least = task.Limit[d]
					}
					if got < least || got > task.Limit[d] {
						t.Fatalf("%+v reserves %d of %v", task, got, d)
					}
					used, reserved, largest = used+least, reserved+got, max(largest, got)
				}
				if got := m.reserved()[d]; got < max(used, largest) || got > reserved {
					t.Fatalf("the machine reserves %d of %v; its tasks use %d and reserve %d, one of them %d", got, d, used, reserved, largest)
				}
			}
		}})
	})
}

func TestSavingAndRestoringChangesNoLaterEstimate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine(windows.Draw(t, "window"), 0)
		twin := restored(t, m.Estimator)
		t.Repeat(map[string]func(*rapid.T){
			"restore": func(t *rapid.T) { twin = restored(t, twin) },
			"churn": func(t *rapid.T) {
				m.churn(t)
				twin.Observe(m.now, m.tasks)
				if twin.Reclaimed() != m.Reclaimed() {
					t.Fatalf("reclaimed %v, want %v", twin.Reclaimed(), m.Reclaimed())
				}
			},
		})
	})
}
