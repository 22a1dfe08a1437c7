package cell

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

// What autoscale() gets for what it leaves out.
const (
	DefaultCPUTarget = 0.7
	DefaultUpAfter   = 15 * time.Second
	DefaultDownAfter = 5 * time.Minute
)

// Bound returns the nearest count within the bounds. A nil Autoscale has none.
func (a *Autoscale) Bound(replicas uint32) uint32 {
	if a == nil {
		return replicas
	}
	return min(max(replicas, a.Min), a.Max)
}

// fillAutoscale must come before the default of replicas.
func (s *JobSpec) fillAutoscale() {
	a := s.Autoscale
	if a == nil {
		return
	}
	if a.Min = max(a.Min, 1); a.Ram == 0 {
		a.Cpu = cmp.Or(a.Cpu, DefaultCPUTarget)
	}
	a.UpAfter, a.DownAfter = cmp.Or(a.UpAfter, durationpb.New(DefaultUpAfter)), cmp.Or(a.DownAfter, durationpb.New(DefaultDownAfter))
	s.Replicas = cmp.Or(s.Replicas, new(a.Min))
}

func (v *validator) autoscale() {
	s, a := v.spec, v.spec.Autoscale
	if a == nil {
		return
	}
	switch least := max(a.Min, 1); {
	case s.Kind != JobSpec_SERVICE:
		v.fail("autoscale", "", "only a service can autoscale")
	case a.Max == 0:
		v.fail("autoscale", "max", "autoscale() needs a max")
	case a.Max < least || a.Max > MaxReplicas:
		v.fail("autoscale", "max", "max must be from min, which is %d, to %d", least, MaxReplicas)
	case s.Replicas != nil && (*s.Replicas < least || *s.Replicas > a.Max):
		v.fail("replicas", "", "with autoscale this is the count to begin with, and must be from %d to %d", least, a.Max)
	}
	// CPU is a weight and not a ceiling, so a task can use more than it asks for. Written so, NaN fails too.
	if fits := a.Cpu == 0 || a.Cpu >= 0.01 && a.Cpu <= 10; !fits {
		v.fail("autoscale", "cpu", "cpu is the share of its request that a task should use, from 0.01 to 10, such as 0.7")
	}
	if fits := a.Ram == 0 || a.Ram >= 0.01 && a.Ram <= 0.9; !fits {
		v.fail("autoscale", "ram", "ram is the share of its request that a task should use, from 0.01 to 0.9, such as 0.7")
	}
	v.duration("autoscale", a.UpAfter, 0, Day)
	v.duration("autoscale", a.DownAfter, 0, Day)
}
