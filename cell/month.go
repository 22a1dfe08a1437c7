package cell

import "time"

// MonthBefore returns the last start of a month before a time, in its zone. So the first of a month ends the one before.
func MonthBefore(end time.Time) time.Time {
	year, month, _ := end.Add(-time.Nanosecond).Date()
	return time.Date(year, month, 1, 0, 0, 0, 0, end.Location())
}
