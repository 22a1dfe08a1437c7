package borgmaster

import (
	"github.com/prometheus/client_golang/prometheus"

	"borgcell/borgmaster/throttle"
	"borgcell/cell"
	"borgcell/cell/identity"
)

// What one master allows its callers. docs/limits.md states these.
const (
	userRate, userBurst                           = 20_000, 40_000
	userCalls, allCalls, assuredCalls             = 1024, 4096, 16
	userStreams, allStreams, assuredStreams       = 4096, 16_384, 16
	userBytes, allBytes, assuredBytes       int64 = 64 * cell.MiB, 256 * cell.MiB, cell.MiB

	// A fleet that enrols from behind one address is a single stranger.
	strangerRate, strangerBurst           = 2000, 20_000
	strangerCalls, allStrangerCalls       = 256, 1024
	strangerBytes, allStrangerBytes int64 = cell.MiB, 16 * cell.MiB
	// strangerStreams are for reflection and health checks.
	strangerStreams = 64

	scansAtOnce, checksAtOnce = 8, 4

	lobbySize, userConnections = 4096, 4096
)

// limits keeps a master's work within what it can bear.
type limits struct {
	users, strangers *throttle.Pool
	// browsers has an account for each address that HTTP requests come from. The calls that those lead to count again, as their user's.
	browsers *throttle.Pool
	// scans are reads whose cost grows with the cell, and checks those of submitted files.
	scans, checks *throttle.Turns
	refused       func(limit string)
}

func newLimits(registry prometheus.Registerer) *limits {
	refusals := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "borg_shed_total", Help: "Calls refused, and connections closed, at a limit on load.",
	}, []string{"limit"})
	registry.MustRegister(refusals)
	for _, limit := range []string{"rate", "calls", "streams", "bytes", "scans", "checks", "connections"} {
		refusals.WithLabelValues(limit) // So that its series exists from the start.
	}
	refused := func(limit string) { refusals.WithLabelValues(limit).Inc() }
	users := throttle.Limits{
		Rate: userRate, Burst: userBurst,
		Each:    throttle.Amounts{throttle.Calls: userCalls, throttle.Streams: userStreams, throttle.Bytes: userBytes},
		InAll:   throttle.Amounts{throttle.Calls: allCalls, throttle.Streams: allStreams, throttle.Bytes: allBytes},
		Assured: throttle.Amounts{throttle.Calls: assuredCalls, throttle.Streams: assuredStreams, throttle.Bytes: assuredBytes},
	}
	strangers := throttle.Limits{
		Rate: strangerRate, Burst: strangerBurst,
		Each:    throttle.Amounts{throttle.Calls: strangerCalls, throttle.Streams: strangerStreams, throttle.Bytes: strangerBytes},
		InAll:   throttle.Amounts{throttle.Calls: allStrangerCalls, throttle.Streams: allStrangerCalls, throttle.Bytes: allStrangerBytes},
		Assured: throttle.Amounts{throttle.Calls: 2, throttle.Streams: 1, throttle.Bytes: 16 * cell.KiB},
	}
	browsers := users // HTTP does not tell a stream from a call.
	browsers.Each[throttle.Calls] += userStreams
	browsers.InAll[throttle.Calls] += allStreams
	return &limits{
		users: throttle.NewPool(users, refused), strangers: throttle.NewPool(strangers, refused), browsers: throttle.NewPool(browsers, refused),
		scans: throttle.NewTurns("scans", scansAtOnce, refused), checks: throttle.NewTurns("checks", checksAtOnce, refused), refused: refused,
	}
}

// accountOf names whom a caller's load is charged to. An owner's tasks share one account, apart
// from the owner's own, who can so stop them when they run wild.
func accountOf(who identity.Identity) string {
	if who.Kind == identity.Task {
		return "the pool of " + who.Owner() + "'s tasks"
	}
	return "the " + string(who.Kind) + " " + who.Name
}
