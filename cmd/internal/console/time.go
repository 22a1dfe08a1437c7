package console

import (
	"time"

	"borgcell/cell"
)

// Span writes a duration no more exactly than a person cares to read it.
func Span(d time.Duration) string {
	precision := time.Hour
	switch {
	case d < time.Second:
		precision = time.Millisecond
	case d < 10*time.Second:
		precision = 100 * time.Millisecond
	case d < 10*time.Minute:
		precision = time.Second
	case d < cell.Day:
		precision = time.Minute
	}
	return cell.FormatDuration(max(d, 0).Round(precision))
}

// Age writes how long ago t was.
func Age(t time.Time) string { return Span(time.Since(t).Truncate(time.Second)) }

// Clock writes t in the user's time zone.
func Clock(t time.Time) string { return t.Local().Format(time.DateTime) }

// Moment writes t, and how far it is from now.
func Moment(t time.Time) string {
	if left := time.Until(t); left > time.Second {
		return Clock(t) + " (in " + Span(left.Round(time.Second)) + ")"
	}
	return Clock(t) + " (" + Age(t) + " ago)"
}
