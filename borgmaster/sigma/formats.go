package sigma

import (
	"fmt"
	"html/template"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cell/api"
)

// formats are the templates' functions that are the same for every visit.
var formats = template.FuncMap{
	"static": staticURL, "link": link, "subjectURL": subjectURL, "message": messageOf,
	"number": formatCount[uint32], "size": formatSize, "cores": formatCores, "percent": formatPercent, "ago": ago,
	"count": func(n uint32, noun string) string { return countOf(int(n), noun) },
	"tone":  toneOf, "meter": newMeter, "taskBar": taskBar, "sum": sum, "bandOf": cell.BandOf,
	"allowances": allowances, "shareMeter": shareMeter, "contains": strings.Contains, "base": path.Base,
	"shareOf": func(part, whole uint32) meter { return shareMeter(fraction(int64(part), int64(whole))) },
	"words":   strings.Fields, "spaced": func(word string) string { return strings.ReplaceAll(word, "_", " ") },
	"pair": func(first, second any) [2]any { return [2]any{first, second} },
}

func formatCount[N int | uint32 | int64](n N) string {
	digits := strconv.FormatInt(int64(n), 10)
	for at := len(digits) - 3; at > 0 && digits[at-1] != '-'; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func countOf(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return formatCount(n) + " " + noun
}

// formatRounded keeps about three digits.
func formatRounded(value float64) string {
	scale := 100.0
	switch size := math.Abs(value); {
	case size >= 100:
		return formatCount(int64(math.Round(value)))
	case size >= 10:
		scale = 10
	case size < 1:
		scale = 1000
	}
	return strconv.FormatFloat(math.Round(value*scale)/scale, 'f', -1, 64)
}

func formatCores(millis int64) string { return formatRounded(float64(millis) / 1000) }

func formatSize(bytes int64) string {
	value, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	for math.Abs(value) >= 1024 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	return formatRounded(value) + "\u00a0" + units[0]
}

func formatAmount(d cell.Dimension, amount int64) string {
	if d == cell.CPU || d == cell.GPU {
		return formatCores(amount)
	}
	return formatSize(amount)
}

func formatPercent(fraction float64) string { return fmt.Sprintf("%.0f%%", 100*fraction) }

// ago says in one unit how far a time is from now.
func ago(t *timestamppb.Timestamp) string {
	past := time.Since(t.AsTime())
	span := past.Abs().Round(time.Second)
	for _, unit := range []time.Duration{cell.Day, time.Hour, time.Minute} {
		if span >= unit {
			span = span.Truncate(unit)
			break
		}
	}
	switch {
	case span == 0:
		return "now"
	case past < 0:
		return "in " + cell.FormatDuration(span)
	}
	return cell.FormatDuration(span) + " ago"
}

func sum(counts map[string]uint32) (total uint32) {
	for _, count := range counts {
		total += count
	}
	return total
}

var tones = map[string][]string{
	"good": {"running", "up", "healthy", "ok", "granted", "scheduled", "enrolled"},
	"done": {"succeeded", "done"},
	"busy": {"starting", "stopping", "queued", "rolling", "joining", "notice", "submitted", "scaled", "rollout"},
	"wait": {"pending", "draining", "canary", "paused", "warning", "expired", "evicted", "restarting", "missed", "not_yet"},
	"bad":  {"failed", "over_limit", "time_limit", "launch_failed", "unreachable", "unhealthy", "critical", "lost", "quarantined", "refused", "blocked", "never"},
}

// toneOf returns the style, a colour and a shape, of a state or a kind of event.
func toneOf(word string) string {
	for tone, words := range tones {
		if slices.Contains(words, word) {
			return tone
		}
	}
	return "idle"
}

// A meter is a bar with up to two parts of a whole, in percent of its width.
type meter struct {
	Used, Asked float64
	// Full is set if use is near the whole.
	Full bool
}

const nearlyFull = 0.9

func newMeter(used, asked, whole int64) meter {
	percent := func(part int64) float64 { return hundredths(min(fraction(part, whole), 1)) }
	return meter{percent(used), percent(asked), fraction(used, whole) >= nearlyFull}
}

func fraction(part, whole int64) float64 {
	if whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// A slice is the tasks in one state, and their place in a bar in percent of its width.
type slice struct {
	State    string
	Count    uint32
	X, Width float64
}

func taskBar(counts *api.TaskCounts) []slice {
	bar := slices.DeleteFunc([]slice{
		{State: "succeeded", Count: counts.GetSucceeded()}, {State: "running", Count: counts.GetRunning()},
		{State: "starting", Count: counts.GetStarting()}, {State: "stopping", Count: counts.GetStopping()},
		{State: "queued", Count: counts.GetQueued()}, {State: "pending", Count: counts.GetPending()}, {State: "failed", Count: counts.GetFailed()},
	}, func(s slice) bool { return s.Count == 0 })
	var total, before int64
	for _, s := range bar {
		total += int64(s.Count)
	}
	for i, s := range bar {
		bar[i].X, bar[i].Width = hundredths(fraction(before, total)), hundredths(fraction(int64(s.Count), total))
		before += int64(s.Count)
	}
	return bar
}
