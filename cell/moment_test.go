package cell

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestMomentsAreReadAsPeopleTypeThemOrRefused(t *testing.T) {
	zone, err := time.LoadLocation("America/New_York")
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2027, 1, 6, 10, 30, 0, 0, zone) // A Wednesday.
	for text, want := range map[string]string{
		"12h": "2027-01-05T22:30:00-05:00", "2d ago": "2027-01-04T10:30:00-05:00", "-90m": "2027-01-06T09:00:00-05:00", "now": "2027-01-06T10:30:00-05:00",
		"today": "2027-01-06T00:00:00-05:00", "Yesterday": "2027-01-05T00:00:00-05:00", "yesterday  22:15": "2027-01-05T22:15:00-05:00",
		"yesterday 10pm": "2027-01-05T22:00:00-05:00", "friday": "2027-01-01T00:00:00-05:00", "mon 9:05 am": "2027-01-04T09:05:00-05:00",
		"09:00": "2027-01-06T09:00:00-05:00", "2026-07-01": "2026-07-01T00:00:00-04:00", "2026-07-01 13:14:15": "2026-07-01T13:14:15-04:00",
		"2026-07-01T13:14": "2026-07-01T13:14:00-04:00", "2026-07-01 13:14 UTC": "2026-07-01T09:14:00-04:00", "2026-11-01T01:30-05:00": "2026-11-01T01:30:00-05:00",
		"2026-07-01T13:14:15Z": "2026-07-01T09:14:15-04:00",

		"12": "give it a unit", "23:00": "yet to come today", "wednesday": "2026-12-30 for a week ago", "01/02/2027": "day or the month", "1.2": "day or the month",
		"2026-11-01 01:30": "write 2026-11-01T01:30:00-04:00 or 2026-11-01T01:30:00-05:00", "2026-03-08 02:30": "put forward", "09:00 CST": "zones share their letters",
		"25:00": "not a time of day", "2027-02-30": "is not a time", "last night": "is not a time", "": "is not a time",
	} {
		moment, err := ParseMoment(text, now)
		if got := moment.In(zone).Format(time.RFC3339); err == nil && got != want {
			t.Errorf("%q is %s, want %s", text, got, want)
		} else if err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", text, err, want)
		}
	}
}
