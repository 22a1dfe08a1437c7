package cell

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const (
	maxExpressionLength = 1024
	allHours            = 1<<24 - 1
)

var cronParser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

// Schedule is the instants at which a cron job fires, in Unix milliseconds. They are whole seconds.
type Schedule struct {
	// One of the two is set. The library sees only UTC, since it loses the times that a zone skips.
	calendar *cron.SpecSchedule
	everyMs  int64
	zone     *ZoneRules
}

// ParseSchedule reads a crontab expression, with or without seconds in front, or a word such as @daily or @every.
func ParseSchedule(expression string, zone *ZoneRules) (Schedule, error) {
	fields := strings.Fields(expression)
	switch {
	case len(expression) > maxExpressionLength:
		return Schedule{}, fmt.Errorf("it is longer than %d bytes", maxExpressionLength)
	case strings.Contains(expression, "="):
		return Schedule{}, errors.New(`give the time zone as in schedule("0 3 * * *", zone = "Europe/Berlin")`)
	case len(fields) > 0 && fields[0] == "@every":
		every, err := ParseDuration(strings.Join(fields[1:], " "))
		if err == nil && (every < time.Second || every%time.Second != 0) {
			err = errors.New("@every takes a whole number of seconds, at least one")
		}
		return Schedule{everyMs: every.Milliseconds()}, err
	case len(fields) == 5 || len(fields) == 6:
		if err := checkFields(fields); err != nil {
			return Schedule{}, err
		}
		fields[len(fields)-1] = sundayAsZero(fields[len(fields)-1])
	case len(fields) != 1 || fields[0][0] != '@':
		return Schedule{}, errors.New(`write the minute, hour, day, month and weekday, as in "30 2 * * mon-fri", or a word such as "@daily"`)
	}
	parsed, err := cronParser.Parse(strings.Join(fields, " "))
	if err != nil {
		return Schedule{}, err
	}
	calendar, ok := parsed.(*cron.SpecSchedule)
	// The library would try every second of five years for a field that is only a comma.
	if !ok || slices.Contains([]uint64{calendar.Second, calendar.Minute, calendar.Hour, calendar.Dom, calendar.Month, calendar.Dow}, 0) {
		return Schedule{}, errors.New("one of its fields is empty")
	}
	calendar.Location = time.UTC
	return Schedule{calendar: calendar, zone: zone}, nil
}

// cronFields are those of an expression that has seconds, each with how many values it has.
var cronFields = []struct {
	name   string
	values int
}{{"second", 60}, {"minute", 60}, {"hour", 24}, {"day", 31}, {"month", 12}, {"weekday", 7}}

var cronItem = regexp.MustCompile(`(?i)^(?:[*?]|(?:\d{1,4}|[a-z]{3})(?:-(?:\d{1,4}|[a-z]{3}))?)(?:/(\d{1,9}))?$`)

// checkFields refuses what the library would explain badly, or would take for something that was not meant.
func checkFields(fields []string) error {
	for i, field := range cronFields[len(cronFields)-len(fields):] {
		for item := range strings.FieldsFuncSeq(fields[i], func(r rune) bool { return r == ',' }) {
			match := cronItem.FindStringSubmatch(item)
			if match == nil {
				return fmt.Errorf("of %d fields, %s is the %s: write it as in *, 5, 1-5, 1,5 or */5", len(fields), quote(fields[i]), field.name)
			}
			if step, _ := strconv.Atoi(match[1]); step > field.values { // With no step, this is zero.
				return fmt.Errorf(`a step counts only within its field, and %d is too long for the %s: for an interval, write as in "@every 90m"`, step, field.name)
			}
		}
	}
	return nil
}

// sundayAsZero rewrites the Sunday that ends a week, which crontabs allow and the library does not.
func sundayAsZero(weekdays string) string {
	isSunday := func(day string) bool { return day == "7" || strings.EqualFold(day, "sun") }
	items := strings.Split(weekdays, ",")
	for i, item := range items {
		switch first, last, isRange := strings.Cut(item, "-"); {
		case isSunday(first) && (!isRange || isSunday(last)):
			items[i] = "0"
		case isSunday(last):
			items[i] = first + "-6,0"
		}
	}
	return strings.Join(items, ",")
}

// Next returns the first firing that is later than ms, or zero if there is none.
//
// A schedule that names its hours follows the clock's face. Times that the zone skips fire once, at the moment
// of the jump, and times that it repeats fire the first time round. One that runs in every hour follows real time.
func (s Schedule) Next(ms int64) int64 {
	if s.calendar == nil {
		return ms - ms%s.everyMs + s.everyMs
	}
	after, changes := time.UnixMilli(ms).Unix(), s.zone.Changes
	for period := s.zone.periodAt(after); ; period++ {
		offset := int64(s.zone.Offsets[period])
		face, start := after+offset, after
		if period > 0 {
			start = changes[period-1]
			lastFace := start - 1 + int64(s.zone.Offsets[period-1])
			switch {
			case s.calendar.Hour&allHours == allHours:
				face = max(after, start-1) + offset
			case after < start:
				face = lastFace
			default:
				face = max(face, lastFace)
			}
		}
		match, found := s.nextFace(face)
		if !found {
			return 0
		}
		if at := max(match-offset, start); period == len(changes) || at < changes[period] {
			return at * 1000
		}
	}
}

// nextFace works in clock faces, written as the Unix seconds at which UTC shows them.
func (s Schedule) nextFace(after int64) (int64, bool) {
	from := time.Unix(after, 0).UTC()
	next := s.calendar.Next(from)
	if next.IsZero() { // The library looks five years ahead, and leap days can be eight apart.
		next = s.calendar.Next(from.AddDate(4, 0, 0))
	}
	return next.Unix(), !next.IsZero()
}

// Latest returns the last firing from first, which must be one, through ms. Its cost is logarithmic in their distance.
func (s Schedule) Latest(first, ms int64) int64 {
	isLast := func(at int64) bool {
		next := s.Next(at)
		return next == 0 || next > ms
	}
	if isLast(first) {
		return first
	}
	return first + 1000*int64(sort.Search(int((ms-first)/1000), func(seconds int) bool { return isLast(first + 1000*int64(seconds)) }))
}
