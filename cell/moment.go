package cell

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// MomentForms says in a phrase what ParseMoment reads.
const MomentForms = "12h or 2d for so long ago, now, today, yesterday, a weekday or 2027-01-31, each with a time of day if you like, or RFC 3339"

var (
	clockPattern  = regexp.MustCompile(`(?i)(?:^|[ T])(\d{1,2}(?::\d\d){1,2} ?(?:[ap]m)?|\d{1,2} ?[ap]m)$`)
	looseDate     = regexp.MustCompile(`^\d{1,2}[/.-]\d{1,2}([/.-]\d{2,4})?$`)
	digitsAlone   = regexp.MustCompile(`^\d+$`)
	zoneByLetters = regexp.MustCompile(`(?i)\d ?[a-z]{1,3}t$`)
)

// ParseMoment reads a time as people type it, in the zone of now. A day alone is its beginning. It refuses what could mean two moments.
func ParseMoment(text string, now time.Time) (time.Time, error) {
	text = strings.Join(strings.Fields(text), " ")
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02T15:04Z07:00", "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04Z07:00"} {
		if moment, err := time.Parse(layout, text); err == nil {
			return moment, nil
		}
	}
	lower := strings.ToLower(text)
	if digitsAlone.MatchString(text) {
		return time.Time{}, fmt.Errorf("%q is ambiguous: give it a unit, as in %[2]sh or %[2]sd, or write a time such as 09:30 or a date such as 2027-01-31", text, text)
	} else if ago, err := ParseDuration(strings.TrimSuffix(strings.TrimPrefix(lower, "-"), " ago")); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	} else if lower == "now" {
		return now, nil
	}
	if rest, found := strings.CutSuffix(lower, " utc"); found {
		lower, now = rest, now.UTC()
	}
	dayText, clock := lower, time.Time{}
	if match := clockPattern.FindStringSubmatch(lower); match != nil {
		var err error
		if clock, err = parseClock(match[1]); err != nil {
			return time.Time{}, err
		}
		dayText = strings.TrimSuffix(lower, match[0])
	}
	day, err := parseDay(dayText, text, now)
	if err != nil {
		return time.Time{}, err
	}
	moment, err := onWallClock(day, clock, now.Location(), dayText == lower)
	if err == nil && dayText == "" && moment.After(now) {
		err = fmt.Errorf("%q is ambiguous, since it has yet to come today: write \"yesterday %[2]s\" or \"today %[2]s\"", text, text)
	}
	return moment, err
}

func parseClock(text string) (time.Time, error) {
	for _, layout := range []string{"15:04", "15:04:05", "3pm", "3:04pm", "3:04:05pm"} {
		if clock, err := time.Parse(layout, strings.ReplaceAll(text, " ", "")); err == nil {
			return clock, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time of day: write one from 00:00 to 23:59", text)
}

// parseDay returns a date in UTC. Errors quote whole, of which the day is a part.
func parseDay(day, whole string, now time.Time) (time.Time, error) {
	today := time.Date(now.Year(), now.Month(), now.Day(), 0, 0, 0, 0, time.UTC)
	for back := range 7 {
		name := strings.ToLower(today.AddDate(0, 0, -back).Weekday().String())
		if named := day == name || day == name[:3]; named && back == 0 {
			return today, fmt.Errorf("%q is ambiguous, since that is today: write today, or %s for a week ago", whole, today.AddDate(0, 0, -7).Format(time.DateOnly))
		} else if named {
			return today.AddDate(0, 0, -back), nil
		}
	}
	switch date, err := time.Parse(time.DateOnly, day); {
	case err == nil:
		return date, nil
	case day == "" && whole != "" || day == "today":
		return today, nil
	case day == "yesterday":
		return today.AddDate(0, 0, -1), nil
	case looseDate.MatchString(day):
		return today, fmt.Errorf("%q is ambiguous, since countries differ on whether the day or the month comes first: write a date as 2027-01-31", whole)
	case zoneByLetters.MatchString(day):
		return today, fmt.Errorf("%q is ambiguous, since zones share their letters: write UTC, or an offset as in 2027-01-31T09:30-05:00", whole)
	}
	return today, fmt.Errorf("%q is not a time: write %s", whole, MomentForms)
}

// onWallClock finds the one moment at which a zone's clocks show a time. For a whole day, the first moment of that will do.
func onWallClock(day, clock time.Time, zone *time.Location, wholeDay bool) (time.Time, error) {
	wall := time.Date(day.Year(), day.Month(), day.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, time.UTC)
	var candidates []time.Time
	for _, near := range []time.Duration{-Day, Day} {
		_, offset := wall.Add(near).In(zone).Zone()
		candidates = append(candidates, wall.Add(-time.Duration(offset)*time.Second).In(zone))
	}
	shown := wall.Format(time.DateTime)
	moments := slices.DeleteFunc(slices.Clone(candidates), func(moment time.Time) bool { return moment.Format(time.DateTime) != shown })
	switch moments = slices.CompactFunc(moments, time.Time.Equal); {
	case len(moments) == 0 && wholeDay:
		return candidates[0], nil
	case len(moments) == 0:
		return time.Time{}, fmt.Errorf("there is no %s here, since the clocks were put forward past it", shown)
	case len(moments) > 1 && !wholeDay:
		return time.Time{}, fmt.Errorf("%s is ambiguous, since the clocks were put back: write %s or %s", shown, moments[0].Format(time.RFC3339), moments[1].Format(time.RFC3339))
	}
	return moments[0], nil
}
