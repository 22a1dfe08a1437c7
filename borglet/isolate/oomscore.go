package isolate

import "sync"

// What the kernel adds to a process's share of memory, in thousandths, when it picks one to kill.
// They are a whole machine apart, so that size never outweighs class.
const (
	DaemonOOMScore  = -999
	ProdOOMScore    = 0
	NonProdOOMScore = 1000
)

// SetOOMScore sets this process's, which its children inherit. To go below where it began takes CAP_SYS_RESOURCE.
func SetOOMScore(score int) error { return writeNumber("/proc/self", "oom_score_adj", int64(score)) }

// OOMScoreLoan lets threads fork children that inherit another score than this process's own.
// A process has only one, so those who want different scores take turns.
type OOMScoreLoan struct {
	own int
	// queue keeps newcomers from overtaking one who waits for another score.
	queue sync.Mutex

	mu        sync.Mutex
	returned  *sync.Cond
	score     int
	borrowers int
}

// NewOOMScoreLoan takes the process's present score for its own.
func NewOOMScoreLoan() *OOMScoreLoan {
	l := &OOMScoreLoan{own: int(number(read("/proc/self", "oom_score_adj")))}
	l.score, l.returned = l.own, sync.NewCond(&l.mu)
	return l
}

// Borrow gives the process a score until giveBack.
func (l *OOMScoreLoan) Borrow(score int) (giveBack func()) {
	l.queue.Lock()
	defer l.queue.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.borrowers > 0 && l.score != score {
		l.returned.Wait()
	}
	l.set(score)
	l.borrowers++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.borrowers--; l.borrowers == 0 {
			l.set(l.own)
			l.returned.Signal()
		}
	}
}

func (l *OOMScoreLoan) set(score int) {
	if score != l.score {
		_ = SetOOMScore(score) // Without the right to lower it, it stays.
		l.score = score
	}
}
