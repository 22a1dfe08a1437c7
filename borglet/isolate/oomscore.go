package isolate

// What the kernel adds to a process's share of memory, in thousandths, when it picks one to kill.
// They are a whole machine apart, so that size never outweighs class.
const (
	DaemonOOMScore  = -999
	ProdOOMScore    = 0
	NonProdOOMScore = 1000
)

// SetOOMScore sets this process's, which its children inherit. To go below where it began takes CAP_SYS_RESOURCE.
func SetOOMScore(score int) error { return writeNumber("/proc/self", "oom_score_adj", int64(score)) }

// OOMScore returns this process's.
func OOMScore() int { return int(number(read("/proc/self", "oom_score_adj"))) }
