package cell

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
)

// Limits and defaults of cron jobs.
const (
	DefaultKeptRuns = 10
	maxKeptRuns     = 1000
	// MaxLiveRuns stops runs that never end from piling up.
	MaxLiveRuns = 100
)

// A run is named after its cron job and a time in UTC. The last letter is z, or m for one that was started by hand.
const runSuffixLayout = "-20060102-150405"

var runSuffix = regexp.MustCompile(`-\d{8}-\d{6}[zm]$`)

// RunName names the run of a cron job that goes by a time.
func RunName(job string, ms int64, byHand bool) string {
	name := job + time.UnixMilli(ms).UTC().Format(runSuffixLayout)
	if byHand {
		return name + "m"
	}
	return name + "z"
}

// CronJobOf returns the cron job whose run would have this name, or "".
func CronJobOf(run string) string {
	if at := runSuffix.FindStringIndex(run); at != nil {
		return run[:at[0]]
	}
	return ""
}

// Word returns the rule as a job file has it.
func (o Cron_Overlap) Word() string { return strings.ToLower(o.String()) }

// Word returns the kind as users see it.
func (k Lapse_Kind) Word() string { return strings.ToLower(k.String()) }

func (c *Cron) fillDefaults() {
	if c != nil {
		c.Zone, c.Keep = cmp.Or(c.Zone, "UTC"), cmp.Or(c.Keep, new(uint32(DefaultKeptRuns)))
	}
}

// PinZone stores the zone's rules in a cron, which may be nil, whose defaults are filled in.
func (c *Cron) PinZone() (err error) {
	if c != nil {
		c.Rules, err = LoadZone(c.Zone)
	}
	return err
}

// Schedule is for a cron that is valid, and whose zone is pinned.
func (c *Cron) Schedule() Schedule {
	schedule, _ := ParseSchedule(c.Expression, c.Rules)
	return schedule
}

// FiresLike reports whether two crons fire at the same instants.
func (c *Cron) FiresLike(other *Cron) bool {
	return other != nil && c.Expression == other.Expression && c.Paused == other.Paused && proto.Equal(c.Rules, other.Rules)
}

func (v *validator) cron() {
	c := v.spec.Cron
	if c == nil {
		return
	}
	if v.spec.Kind != JobSpec_BATCH {
		v.fail("cron", "", "only a batch job can run on a schedule")
		return
	}
	utc := &ZoneRules{Offsets: []int32{0}}
	if schedule, err := ParseSchedule(c.Expression, utc); err != nil {
		v.fail("cron", "", "%s is not a schedule: %v", quote(c.Expression), err)
	} else if schedule.Next(0) == 0 {
		v.fail("cron", "", "%s never fires: there is no such day", quote(c.Expression))
	} else if schedule.calendar == nil && cmp.Or(c.Zone, "UTC") != "UTC" {
		v.fail("cron", "zone", `@every counts real time, and has no time zone: for a time of day write it as in "0 3 * * *"`)
	}
	if _, err := LoadZone(cmp.Or(c.Zone, "UTC")); err != nil {
		v.fail("cron", "zone", "%v", err)
	}
	if c.Rules != nil {
		v.fail("cron", "rules", "the master fills in a zone's rules: give only its name")
	}
	if Cron_Overlap_name[int32(c.Overlap)] == "" || len(c.ProtoReflect().GetUnknown()) > 0 {
		v.fail("cron", "", "it has settings that this version of Borgcell does not know")
	}
	if c.Keep != nil && (*c.Keep == 0 || *c.Keep > maxKeptRuns) {
		v.fail("cron", "keep", "keep must be from 1 to %d runs", maxKeptRuns)
	}
	if delay := c.MaxDelay; delay != nil && (delay.CheckValid() != nil || delay.AsDuration() < time.Second || delay.AsDuration() > 365*Day) {
		v.fail("cron", "max_delay", "max_delay must be from 1s to 365d")
	}
	if most := maxLabelLength - len(RunName("", 0, false)); len(v.spec.Name) > most {
		v.fail("name", "", "a cron job's name may have at most %d characters, since its runs add a time to it", most)
	}
}
