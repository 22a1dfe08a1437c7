package cell

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	// DefaultSidecarGrace is short, since it comes on top of the task's own.
	DefaultSidecarGrace = 10 * time.Second

	maxSidecars     = 16
	maxSidecarGrace = 5 * time.Minute
)

// What a sidecar can have as its standard input.
const (
	FromStdout = "stdout"
	FromStderr = "stderr"
	FromBoth   = "both"
)

// Sidecar returns nil if the job has none of that name.
func (s *JobSpec) Sidecar(name string) *Sidecar {
	if i := slices.IndexFunc(s.GetSidecars(), func(sidecar *Sidecar) bool { return sidecar.GetName() == name }); i >= 0 {
		return s.Sidecars[i]
	}
	return nil
}

// SidecarGrace is how much longer than its own grace a task may take to stop.
func (s *JobSpec) SidecarGrace() (longest time.Duration) {
	for _, sidecar := range s.GetSidecars() {
		longest = max(longest, sidecar.Grace.AsDuration())
	}
	return longest
}

// SidecarTime is the most that sidecars add to an attempt, before its command and after it.
func (s *JobSpec) SidecarTime() time.Duration {
	total := s.SidecarGrace()
	for _, sidecar := range s.Sidecars {
		if ready := sidecar.Ready; ready != nil {
			total += ready.StartWithin.AsDuration() + ready.Interval.AsDuration() + ready.Timeout.AsDuration()
		}
	}
	return total
}

func (s *JobSpec) fillSidecarDefaults() {
	for _, sidecar := range s.Sidecars {
		sidecar.Grace = cmp.Or(sidecar.Grace, durationpb.New(DefaultSidecarGrace))
		sidecar.Ready.fillDefaults(true)
	}
}

func (v *validator) sidecars() {
	if v.spec.Kind == JobSpec_ALLOC_SET {
		v.forbid("an alloc set runs nothing itself: set this on the jobs that run in it", use{"sidecars", len(v.spec.Sidecars) > 0})
		return
	}
	if !v.atMost("sidecars", len(v.spec.Sidecars), maxSidecars) {
		return
	}
	for _, sidecar := range v.spec.Sidecars {
		name := sidecar.GetName()
		switch err := CheckLabel(name); {
		case name == "":
			v.fail("sidecars", "", "a sidecar needs a name")
		case err != nil:
			v.fail("sidecars", name, "%v", err)
		case v.spec.Sidecar(name) != sidecar:
			v.fail("sidecars", name, "two are called %s", quote(name))
		default:
			own := &validator{spec: &JobSpec{Shell: sidecar.Shell, Argv: sidecar.Argv, Env: sidecar.Env, Ports: v.spec.Ports}}
			own.sidecar(sidecar)
			for _, problem := range own.problems {
				v.fail("sidecars", name, "%s: %s", name, ofPart(problem))
			}
		}
	}
}

// sidecar is for a validator whose spec holds the sidecar's command and environment.
func (v *validator) sidecar(s *Sidecar) {
	if len(s.ProtoReflect().GetUnknown()) > 0 {
		v.fail("", "", "it has fields that this version of Borgcell does not know")
	}
	v.command()
	v.environment()
	v.duration("grace", s.Grace, 0, maxSidecarGrace)
	if !slices.Contains([]string{"", FromStdout, FromStderr, FromBoth}, s.Stdin) {
		v.fail("stdin", "", "%s is not %q, %q or %q", quote(s.Stdin), FromStdout, FromStderr, FromBoth)
	}
	if ready := s.Ready; ready != nil {
		v.check("ready", ready)
		v.forbid("this check is waited for once, and so has no failures, passes or restart_after",
			use{"ready", ready.Failures != nil || ready.Passes != nil || ready.RestartAfter != nil || ready.NeverRestart})
	}
}
