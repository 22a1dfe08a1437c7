package cell

import (
	"fmt"
	"regexp"
	"slices"
	"time"
	_ "time/tzdata" // For hosts that have no zone files.
)

// Rules cover fixed years, so that a job whose zone has not changed stays unchanged.
const firstZoneYear, lastZoneYear = 2000, 2150

// zonePattern leaves out what only some hosts have, such as localtime and right/UTC.
var zonePattern = regexp.MustCompile(`^[A-Z][A-Za-z0-9_+-]{0,30}(/[A-Z][A-Za-z0-9_+-]{0,30}){0,2}$`)

// LoadZone reads a zone's rules from this host's zone files, or failing that from the program's own copy.
func LoadZone(name string) (*ZoneRules, error) {
	var location *time.Location
	if zonePattern.MatchString(name) && name != "Local" {
		location, _ = time.LoadLocation(name) // Its error says less than ours.
	}
	if location == nil {
		return nil, fmt.Errorf(`%s is not a time zone: write an IANA name, such as "Europe/Berlin" or "UTC"`, quote(name))
	}
	rules := &ZoneRules{}
	for at := time.Date(firstZoneYear, 1, 1, 0, 0, 0, 0, location); at.Year() <= lastZoneYear; {
		if _, offset := at.Zone(); len(rules.Offsets) == 0 {
			rules.Offsets = []int32{int32(offset)}
		} else if int32(offset) != rules.Offsets[len(rules.Changes)] {
			rules.Changes, rules.Offsets = append(rules.Changes, at.Unix()), append(rules.Offsets, int32(offset))
		}
		_, end := at.ZoneBounds()
		if end.IsZero() {
			break
		} else if !end.After(at) { // Beyond a zone file's table, Go ends each year after 365 days, even a leap year.
			end = at.Add(Day)
		}
		at = end
	}
	return rules, nil
}

// periodAt returns the index of the offset that holds at a Unix second.
func (z *ZoneRules) periodAt(second int64) int {
	period, _ := slices.BinarySearch(z.Changes, second+1)
	return period
}

// Time returns Unix milliseconds as the zone's clocks show them.
func (z *ZoneRules) Time(ms int64) time.Time {
	at := time.UnixMilli(ms)
	return at.In(time.FixedZone("", int(z.Offsets[z.periodAt(at.Unix())])))
}

// Format writes Unix milliseconds in RFC 3339, with the zone's offset.
func (z *ZoneRules) Format(ms int64) string { return z.Time(ms).Format(time.RFC3339) }
