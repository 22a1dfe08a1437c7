package cell

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func scheduleIn(t *testing.T, expression, zone string) (Schedule, *ZoneRules) {
	t.Helper()
	rules, err := LoadZone(zone)
	if err != nil {
		t.Fatal(err)
	}
	schedule, err := ParseSchedule(expression, rules)
	if err != nil {
		t.Fatal(err)
	}
	return schedule, rules
}

func TestFiringsAreDefinedWhereAZoneSkipsOrRepeatsTime(t *testing.T) {
	t.Parallel()
	// Each case is a time, and then the firings that follow it.
	for _, c := range []struct{ expression, zone, times string }{
		{"0 2 * * *", "America/New_York", "2019-03-09T03:00:00-05:00 2019-03-10T03:00:00-04:00 2019-03-11T02:00:00-04:00"},
		{"*/20 2,3 * * *", "America/New_York", "2019-03-10T00:00:00-05:00 2019-03-10T03:00:00-04:00 2019-03-10T03:20:00-04:00"},
		{"30 * * * *", "America/New_York", "2019-03-10T01:00:00-05:00 2019-03-10T01:30:00-05:00 2019-03-10T03:30:00-04:00"},
		{"30 1 * * *", "America/New_York", "2019-11-03T00:00:00-04:00 2019-11-03T01:30:00-04:00 2019-11-04T01:30:00-05:00"},
		{"30 1 * * *", "America/New_York", "2019-11-03T01:10:00-05:00 2019-11-04T01:30:00-05:00"},
		{"30 * * * *", "America/New_York", "2019-11-03T01:00:00-04:00 2019-11-03T01:30:00-04:00 2019-11-03T01:30:00-05:00 2019-11-03T02:30:00-05:00"},
		{"@daily", "America/Sao_Paulo", "2018-11-03T12:00:00-03:00 2018-11-04T01:00:00-02:00 2018-11-05T00:00:00-02:00"},
		{"15 2 * * *", "Australia/Lord_Howe", "2019-10-06T00:00:00+10:30 2019-10-06T02:30:00+11:00 2019-10-07T02:15:00+11:00"},
		{"0 12 * * *", "Pacific/Apia", "2011-12-29T13:00:00-10:00 2011-12-31T00:00:00+14:00 2011-12-31T12:00:00+14:00"},
		{"0 0 29 2 *", "UTC", "2096-03-01T00:00:00Z 2104-02-29T00:00:00Z"},
		{"0 0 * * 6-7", "UTC", "2030-01-01T00:00:00Z 2030-01-05T00:00:00Z 2030-01-06T00:00:00Z 2030-01-12T00:00:00Z"},
		{"*/30 0 9 * * 7", "Asia/Kathmandu", "2030-01-01T00:00:00Z 2030-01-06T09:00:00+05:45 2030-01-06T09:00:30+05:45"},
		{"@every 90m", "UTC", "2030-01-01T00:10:00Z 2030-01-01T01:30:00Z 2030-01-01T03:00:00Z"},
	} {
		schedule, zone := scheduleIn(t, c.expression, c.zone)
		times := strings.Fields(c.times)
		start, _ := time.Parse(time.RFC3339, times[0])
		got := []string{times[0]}
		for at := start.UnixMilli(); len(got) < len(times); got = append(got, zone.Format(at)) {
			at = schedule.Next(at)
		}
		if !slices.Equal(got, times) {
			t.Errorf("%q in %s gives %v, want %v", c.expression, c.zone, got, times)
		}
	}
}

func TestADailyJobFiresOnceOnEveryDayOfAYear(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Europe/Berlin", "Europe/Dublin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Africa/Casablanca", "Antarctica/Troll"} {
		for _, expression := range []string{"0 0 * * *", "30 1 * * *", "0 2 * * *", "59 2 * * *", "30 23 * * *"} {
			schedule, zone := scheduleIn(t, expression, name)
			first := schedule.Next(time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli())
			at := first
			for day := range 366 {
				next := schedule.Next(at)
				if next <= at || schedule.Next(next-1) != next || day%30 == 0 && schedule.Latest(first, next-1) != at {
					t.Fatalf("%q in %s goes from %s to %s", expression, name, zone.Format(at), zone.Format(next))
				}
				at = next
			}
			if want := zone.Time(first).AddDate(1, 0, 0); at != want.UnixMilli() {
				t.Errorf("%q in %s reaches %s after 366 firings, want %s", expression, name, zone.Format(at), want)
			}
		}
	}
}

func TestStoredRulesAgreeWithTheZoneFiles(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"UTC", "Europe/Berlin", "Australia/Sydney", "Asia/Tehran", "Etc/GMT+5"} {
		_, rules := scheduleIn(t, "@daily", name)
		location, _ := time.LoadLocation(name)
		for at := time.Date(firstZoneYear, 1, 2, 0, 0, 0, 0, location); at.Year() <= lastZoneYear; at = at.Add(1001 * time.Hour) {
			if got, want := rules.Format(at.UnixMilli()), at.Format(time.RFC3339); got != want {
				t.Fatalf("%s shows %s, want %s", name, got, want)
			}
		}
	}
}

func TestSundayMayEndARangeOfWeekdays(t *testing.T) {
	t.Parallel()
	for weekdays, want := range map[string]uint64{"sat-sun": 0b1000001, "FRI-SUN": 0b1100001, "5-7": 0b1100001, "7-7": 1, "sun-sun": 1, "sun-tue": 0b111, "mon,7": 0b11} {
		if schedule, err := ParseSchedule("0 0 * * "+weekdays, nil); err != nil {
			t.Errorf("%s: %v", weekdays, err)
		} else if got := schedule.calendar.Dow; got != want {
			t.Errorf("%s is the days %b, want %b", weekdays, got, want)
		}
	}
}

func TestBadSchedulesAreRefusedWithTheirCause(t *testing.T) {
	t.Parallel()
	for want, crons := range map[string][]*Cron{
		"write the minute":    {{}, {Expression: "* * * *"}, {Expression: "daily"}, {Expression: "@daily now"}},
		"above maximum":       {{Expression: "0 24 * * *"}, {Expression: "0 0 * * 8"}},
		"unrecognized":        {{Expression: "@reboot"}},
		"fields is empty":     {{Expression: ", * * * * *"}},
		"is the day":          {{Expression: "0 0 L * *"}, {Expression: "0 0 15W * *"}},
		"is the weekday":      {{Expression: "0 0 * * * /bin/report"}, {Expression: "0 0 * * fri#2"}, {Expression: "0 0 * * monday"}},
		"too long for the":    {{Expression: "*/90 * * * *"}, {Expression: "0 */36 * * *"}, {Expression: "0 0 0 */45 * *"}},
		"never fires":         {{Expression: "0 0 30 2 *"}},
		"whole number":        {{Expression: "@every 0s"}, {Expression: "@every 1500ms"}},
		"give the time zone":  {{Expression: "TZ=UTC"}},
		"counts real time":    {{Expression: "@every 1d", Zone: "Asia/Tokyo"}},
		"is not a time zone":  {{Expression: "@daily", Zone: "Local"}, {Expression: "@daily", Zone: "../UTC"}, {Expression: "@daily", Zone: "Europe"}, {Expression: "@daily", Zone: "Europe/Atlantis"}},
		"the master fills in": {{Expression: "@daily", Rules: &ZoneRules{}}},
		"keep must be":        {{Expression: "@daily", Keep: new(uint32(0))}},
		"does not know":       {{Expression: "@daily", Overlap: 9}},
	} {
		for _, cron := range crons {
			problems := (&JobSpec{Kind: JobSpec_BATCH, Name: "job", Shell: "true", Cron: cron}).Problems(nil)
			if len(problems) != 1 || problems[0].Field != "cron" || !strings.Contains(problems[0].Message, want) {
				t.Errorf("%v has the problems %v, want %q", cron, problems, want)
			}
		}
	}
}
