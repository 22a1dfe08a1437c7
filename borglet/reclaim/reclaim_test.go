package reclaim

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"borgcell/cell"
)

const day = 24 * time.Hour

var (
	midnight = time.Date(2026, time.March, 2, 0, 0, 0, 0, time.UTC)
	limit    = cell.Amount{cell.CPU: 10_000, cell.RAM: 10 * cell.GiB, cell.Disk: cell.GiB, cell.GPU: cell.WholeGPU}
)

// percent is a share of limit's CPU and RAM.
func percent(n int64) cell.Amount {
	return cell.Amount{cell.CPU: limit[cell.CPU] * n / 100, cell.RAM: limit[cell.RAM] * n / 100}
}

// machine drives an Estimator.
type machine struct {
	*Estimator
	now   time.Time
	tasks []Task
}

// newMachine starts idle tasks at midnight, each of a job of its own. Their IDs are their indexes.
func newMachine(window time.Duration, tasks int) *machine {
	m := &machine{Estimator: New(Config{Window: window}), now: midnight}
	for range tasks {
		m.startTask()
	}
	return m
}

func (m *machine) startTask() {
	id := uint64(len(m.tasks))
	m.tasks = append(m.tasks, Task{ID: id, Job: fmt.Sprint("job", id), Limit: limit, Started: m.now})
	m.sample(0)
}

func (m *machine) sample(after time.Duration) {
	m.now = m.now.Add(after)
	m.Observe(m.now, m.tasks)
}

func (m *machine) runEvery(interval, span time.Duration) {
	for range span / interval {
		m.sample(interval)
	}
}

func (m *machine) run(span time.Duration) { m.runEvery(time.Minute, span) }

// burst has some tasks use a share of their limits for a while, and then nothing.
func (m *machine) burst(share int64, span time.Duration, ids ...int) {
	for _, id := range ids {
		m.tasks[id].Usage = percent(share)
	}
	m.run(span)
	for _, id := range ids {
		m.tasks[id].Usage = cell.Amount{}
	}
}

func (m *machine) reserved() cell.Amount {
	var limits cell.Amount
	for _, task := range m.tasks {
		limits = limits.Plus(task.Limit)
	}
	return limits.Minus(m.Reclaimed())
}

// between checks that the CPU and RAM of got are from low to high percent of limit.
func between(t *testing.T, what string, got cell.Amount, low, high int64) {
	t.Helper()
	for d := range resources {
		if got[d] < percent(low)[d] || got[d] > percent(high)[d] {
			t.Errorf("%s: %v is %.1f%% of a limit, want %d%% to %d%%", what, d, 100*float64(got[d])/float64(limit[d]), low, high)
		}
	}
}

func TestAReservationHoldsForTheWindowAndThenSinks(t *testing.T) {
	for _, window := range []time.Duration{2 * time.Second, DefaultWindow, time.Hour} {
		t.Run(window.String(), func(t *testing.T) {
			m := newMachine(window, 1)
			m.tasks[0].Usage = limit // Starting up is hard work.
			m.runEvery(window/2, window/2)
			m.tasks[0].Usage = percent(1)
			m.runEvery(window/2, window/2)
			between(t, "at the end of the window", m.reserved(), 100, 100)
			m.runEvery(window/2, window/2)
			between(t, "half a window later", m.reserved(), 30, 50)
			m.runEvery(window/2, window/2)
			between(t, "a window later", m.reserved(), 10, 25)
		})
	}
}

func TestATaskFirstSeenLongAfterItStartedStillSinksFromItsLimit(t *testing.T) {
	m := newMachine(0, 0)
	m.tasks = []Task{{Limit: limit, Started: midnight.Add(-day)}}
	m.sample(time.Second)
	between(t, "at first sight", m.reserved(), 100, 100)
	m.run(DefaultWindow)
	between(t, "a window later", m.reserved(), 0, 25)
}

func TestAReservationRisesAtOnce(t *testing.T) {
	m := newMachine(0, 1)
	m.run(3 * day)
	between(t, "idle", m.reserved(), 1, 3)
	m.tasks[0].Usage = percent(50)
	m.sample(time.Second)
	between(t, "busy", m.reserved(), 55, 75)
}

func TestATaskThatOptsOutKeepsItsLimit(t *testing.T) {
	m := newMachine(0, 2)
	m.run(time.Hour)
	m.tasks[0].OptOut = true
	m.run(time.Hour)
	between(t, "the task", m.Reservation(0), 100, 100)
	between(t, "the machine", m.reserved(), 100, 115)
}

func TestARestartHoldsTheLimitAgainAndKeepsTheHistory(t *testing.T) {
	m := newMachine(0, 1)
	m.burst(40, time.Hour, 0)
	m.tasks[0].Started = m.now
	m.run(DefaultWindow)
	between(t, "starting", m.reserved(), 100, 100)
	m.run(time.Hour)
	between(t, "settled", m.reserved(), 42, 65)
}

func TestARaisedLimitIsReservedAtFirst(t *testing.T) {
	m := newMachine(0, 1)
	m.run(3 * day)
	m.tasks[0].Limit = limit.Times(2)
	m.sample(time.Second)
	between(t, "just raised", m.reserved(), 100, 150)
	m.run(time.Hour)
	between(t, "left unused", m.reserved(), 2, 5)
}

func TestTasksTakeTheirHistoryWithThem(t *testing.T) {
	m := newMachine(0, 2)
	m.burst(80, time.Hour, 1)
	m.tasks = m.tasks[:1]
	m.sample(time.Second)
	between(t, "after the busy task went", m.reserved(), 0, 12)
	between(t, "the task that went", m.Reservation(1), 0, 0)
	m.startTask()
	between(t, "after another came", m.reserved(), 100, 112)
}

func TestPeaksAreAddedOnlyIfTheyCoincide(t *testing.T) {
	apart, together := newMachine(0, 4), newMachine(0, 4)
	apart.run(3 * day)
	together.run(3 * day)
	for id := range 4 {
		apart.burst(50, 10*time.Minute, id)
		apart.run(40 * time.Minute)
	}
	together.burst(50, 10*time.Minute, 0, 1, 2, 3)
	together.run(40 * time.Minute)
	between(t, "one of those apart", apart.Reservation(0), 50, 75)
	between(t, "apart", apart.reserved(), 50, 100)
	between(t, "together", together.reserved(), 200, 300)
}

func TestTheTasksOfAJobAreExpectedToBurstTogether(t *testing.T) {
	m := newMachine(0, 4)
	m.run(3 * day)
	m.burst(100, time.Hour, 0, 1, 2, 3)
	m.run(8 * time.Hour)
	between(t, "four jobs", m.reserved(), 110, 160)
	for i := range m.tasks {
		m.tasks[i].Job = "one"
	}
	m.sample(time.Second)
	between(t, "one job", m.reserved(), 220, 320)
}

func TestADailyPeakIsReservedBeforeItComesAgain(t *testing.T) {
	m := newMachine(0, 1)
	m.run(2*day + 9*time.Hour)
	m.burst(60, time.Hour, 0)
	m.run(12 * time.Hour)
	between(t, "at night", m.reserved(), 25, 50)

	m.Estimator = restored(t, m.Estimator)
	m.sample(10*time.Hour + 40*time.Minute)
	between(t, "at 8:40, after a night without a borglet", m.reserved(), 60, 90)
}

func TestAnOldPeakIsForgotten(t *testing.T) {
	m := newMachine(0, 1)
	m.burst(100, time.Hour, 0)
	m.runEvery(5*time.Minute, 30*day)
	between(t, "a month later", m.reserved(), 1, 3)
}

func TestAMomentsPeakIsRememberedOnlyForMemory(t *testing.T) {
	m := newMachine(0, 1)
	m.run(3 * day)
	m.tasks[0].Usage = percent(80)
	m.sample(time.Second)
	m.tasks[0].Usage = cell.Amount{}
	m.run(time.Hour)
	if got := m.reserved(); got[cell.CPU] > percent(5)[cell.CPU] || got[cell.RAM] < percent(80)[cell.RAM] {
		t.Errorf("reserved %v", got)
	}
}

func TestNoisyIrregularSamplesAreCovered(t *testing.T) {
	m, random := newMachine(0, 1), rand.New(rand.NewPCG(1, 2))
	short, samples := 0, 5000
	for range samples {
		m.tasks[0].Usage = percent(10 + random.Int64N(21))
		if m.tasks[0].Usage[cell.CPU] > m.reserved()[cell.CPU] {
			short++
		}
		m.sample(time.Second + time.Duration(random.Int64N(int64(9*time.Second))))
	}
	if short > 0 {
		t.Errorf("%d of %d samples were above the reservation", short, samples)
	}
	between(t, "using a fifth", m.reserved(), 30, 50)
}

func TestTheIntervalBetweenSamplesHardlyMatters(t *testing.T) {
	after := func(interval time.Duration) cell.Amount {
		m := newMachine(0, 1)
		for _, share := range []int64{10, 50, 20, 5} {
			m.tasks[0].Usage = percent(share)
			m.runEvery(interval, 3*time.Hour)
		}
		return m.reserved()
	}
	between(t, "the difference", after(time.Second).Minus(after(5*time.Minute)), -1, 1)
}

func TestClockStepsLoseNeitherHistoryNorProgress(t *testing.T) {
	for _, step := range []time.Duration{-400 * day, -time.Hour, 7 * time.Hour, 400 * day} {
		m := newMachine(0, 1)
		m.burst(40, time.Hour, 0)
		m.sample(step)
		m.run(time.Hour)
		between(t, fmt.Sprint("after a step of ", step), m.reserved(), 30, 65)
	}
}

func busyMachine() *machine {
	m := newMachine(0, 0)
	for id := range uint64(1000) {
		m.tasks = append(m.tasks, Task{ID: id, Job: fmt.Sprint("job", id), Limit: limit, Usage: percent(int64(id % 100)), Started: midnight})
	}
	m.runEvery(slotLength, day)
	return m
}

func TestObserveDoesNotAllocate(t *testing.T) {
	m := busyMachine()
	if n := testing.AllocsPerRun(20, func() { m.sample(time.Minute) }); n != 0 {
		t.Errorf("it allocates %v times", n)
	}
}

func BenchmarkObserve1000Tasks(b *testing.B) {
	m := busyMachine()
	b.ReportAllocs()
	for b.Loop() {
		m.sample(time.Second)
	}
}
