package cell

import (
	"fmt"
	"time"
)

const (
	// MaxGangSize bounds a gang, all of whose tasks are placed in one commit.
	MaxGangSize = 10_000

	maxRetries           = 1_000_000
	maxTimeLimit         = 365 * Day
	maxEvictableJobGrace = 15 * time.Minute
)

// A use says whether a spec sets a field.
type use struct {
	field string
	set   bool
}

// forbid refuses each of the fields that is set.
func (v *validator) forbid(reason string, uses ...use) {
	for _, u := range uses {
		if u.set {
			v.fail(u.field, "", "%s", reason)
		}
	}
}

// allocSet checks that a spec only reserves room.
func (v *validator) allocSet() {
	s := v.spec
	v.forbid("an alloc set runs nothing itself: set this on the jobs that run in it",
		use{"command", s.Shell != "" || len(s.Argv) > 0}, use{"env", len(s.Env) > 0}, use{"image", s.Image != nil},
		use{"packages", len(s.Packages) > 0}, use{"files", len(s.Files) > 0}, use{"ports", len(s.Ports) > 0},
		use{"secrets", len(s.Secrets) > 0}, use{"volumes", len(s.Volumes) > 0}, use{"credentials", s.Credentials},
		use{"grace", s.Grace != nil}, use{"backoff", s.Backoff != nil}, use{"alloc", s.Alloc != ""},
		use{"retries", s.Retries > 0}, use{"time_limit", s.TimeLimit != nil}, use{"gang", s.Gang},
		use{"templates", len(s.Templates) > 0}, use{"stop_delay", s.StopDelay != nil})
}

func (v *validator) service() {
	s := v.spec
	v.forbid("only batch jobs have retries: a service's tasks are always restarted", use{"retries", s.Retries > 0})
	v.forbid("only batch jobs have a time limit: a service runs until it is stopped", use{"time_limit", s.TimeLimit != nil})
	v.forbid("only a batch job can be a gang", use{"gang", s.Gang})
}

func (v *validator) batch() {
	s := v.spec
	if s.Retries > maxRetries {
		v.fail("retries", "", "%d is over the limit of %d", s.Retries, maxRetries)
	}
	if s.Gang && s.GetReplicas() > MaxGangSize {
		v.fail("gang", "", "%d tasks are over the limit of %d for a gang", s.GetReplicas(), MaxGangSize)
	}
	v.duration("time_limit", s.TimeLimit, time.Millisecond, maxTimeLimit)
}

// process checks what services and batch jobs have, and alloc sets do not.
func (v *validator) process() {
	v.command()
	v.image()
	v.environment()
	v.folder()
	v.secrets()
	v.volumes()
	v.templates()
	v.stopDelay()
	v.ports()
	v.grace()
	v.duration("backoff", v.spec.Backoff, time.Millisecond, Day)
	v.alloc()
}

func (v *validator) grace() {
	s := v.spec
	priority := (&JobSpec{Kind: s.Kind, Priority: s.Priority}).WithDefaults("").GetPriority()
	// In an alloc, a job's own priority costs no quota and says nothing of whether it can be evicted.
	if (!IsProd(priority) || s.Alloc != "") && s.Grace.AsDuration() > maxEvictableJobGrace {
		v.fail("grace", "", "a job below the production band, or in an alloc, may have at most %s, because production waits for it when it is evicted",
			FormatDuration(maxEvictableJobGrace))
		return
	}
	v.duration("grace", s.Grace, 0, Day)
}

func (v *validator) alloc() {
	s := v.spec
	if s.Alloc == "" {
		return
	}
	v.forbid("a task in an alloc is lost when its alloc is: set this on the alloc set",
		use{"lost_after", s.LostAfter != nil && s.LostAfter.AsDuration() != DefaultLostAfter})
	if err := CheckLabel(s.Alloc); err != nil {
		v.fail("alloc", "", "name an alloc set of the job's own owner, without the owner: %v", err)
	} else if s.Alloc == s.Name {
		v.fail("alloc", "", "%s is this job's own name: the alloc set needs another", quote(s.Alloc))
	}
	v.forbid(fmt.Sprintf("a job in an alloc runs where the alloc is: set this on the alloc set %s", quote(s.Alloc)),
		use{"constraints", len(s.Constraints) > 0}, use{"prefer", len(s.Prefer) > 0}, use{"spread", len(s.Spread) > 0},
		use{"max_per_machine", s.MaxPerMachine > 0}, use{"pool", s.Pool != ""}, use{"beside", len(s.Beside) > 0}, use{"away_from", len(s.AwayFrom) > 0})
	v.forbid("a job in an alloc cannot be a gang: each of its tasks starts when its own alloc has room", use{"gang", s.Gang})
}
