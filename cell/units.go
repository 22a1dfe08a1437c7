package cell

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Sizes in bytes.
const (
	KiB int64 = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// The largest quantities that can be written. Sums over a whole cell stay within an int64.
const (
	MaxSize      = 1024 * TiB
	MaxCPUMillis = 1_000_000_000
)

const decimal = `(\d+\.?\d*|\.\d+)`

var (
	sizePattern = regexp.MustCompile(`^` + decimal + `[\s\p{Zs}]*(?:([kmgtp])i?b?|(b))?$`)
	cpuPattern  = regexp.MustCompile(`^` + decimal + `[\s\p{Zs}]*(m?)$`)
	daysPattern = regexp.MustCompile(`^` + decimal + `d(.*)$`)
	bareNumber  = regexp.MustCompile(`^` + decimal + `$`)
	splitNumber = regexp.MustCompile(`[\d.][\s\p{Zs}]+[\d.]`)
)

// ParseSize reads a size such as "1.5GiB". Every unit is binary, in any letter case.
func ParseSize(text string) (int64, error) {
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size: write a number and a unit, such as \"512MiB\" or \"1.5GiB\"", text)
	}
	number, _ := strconv.ParseFloat(match[1], 64) // Out of range gives +Inf, refused below.
	switch unit := match[2]; {
	case unit != "":
		number = math.Ldexp(number, 10*(1+strings.Index("kmgtp", unit)))
	case match[3] == "" && number != 0:
		return 0, fmt.Errorf("the size %s has no unit: did you mean %q?", match[1], likelySize(number))
	}
	if number > float64(MaxSize) {
		return 0, fmt.Errorf("the size %q is over the limit of %s", text, FormatSize(MaxSize))
	}
	if number > 0 && number < 1 {
		return 0, fmt.Errorf("the size %q is less than a byte", text)
	}
	return int64(math.Round(number)), nil
}

func likelySize(number float64) string {
	written := strconv.FormatFloat(number, 'f', -1, 64)
	switch {
	case number < 0.001:
		return "1MiB"
	case number <= 32:
		return written + "GiB"
	case number < float64(MiB):
		return written + "MiB"
	}
	return FormatSize(int64(min(number, float64(MaxSize))))
}

// FormatSize writes bytes in the largest unit that leaves at least 1, to two decimals.
func FormatSize(bytes int64) string {
	value, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	for math.Round(math.Abs(value)*100) >= 1024*100 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	return strconv.FormatFloat(math.Round(value*100)/100, 'f', -1, 64) + units[0]
}

// ParseCPU reads cores, as "0.5" or "500m", and returns thousandths of a core.
func ParseCPU(text string) (int64, error) { return parseThousandths(text, "CPU", "cores") }

// Parse reads a quantity of d as a job file writes it.
func (d Dimension) Parse(text string) (int64, error) {
	switch d {
	case CPU:
		return ParseCPU(text)
	case GPU:
		return parseThousandths(text, "GPU", "devices")
	}
	return ParseSize(text)
}

func parseThousandths(text, resource, units string) (int64, error) {
	match := cpuPattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return 0, fmt.Errorf("%q is not an amount of %s: write %s, such as 0.5 or \"500m\"", text, resource, units)
	}
	millis, _ := strconv.ParseFloat(match[1], 64) // Out of range gives +Inf, refused below.
	if match[2] == "" {
		millis *= 1000
	}
	switch {
	case millis > MaxCPUMillis:
		return 0, fmt.Errorf("%s %s is over the limit of %s", text, units, FormatCPU(MaxCPUMillis))
	case millis > 0 && millis < 1:
		return 0, fmt.Errorf("%s is less than the smallest amount of %s, 0.001 %s", text, resource, units)
	}
	return int64(math.Round(millis)), nil
}

// FormatCPU writes thousandths of a core as cores.
func FormatCPU(millis int64) string {
	return strconv.FormatFloat(float64(millis)/1000, 'f', -1, 64)
}

// Day is 24 hours, written "1d".
const Day = 24 * time.Hour

const maxDuration = 36500 * Day

// ParseDuration reads a duration such as "90s", "1h30m" or "2d".
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.Join(strings.Fields(text), ""))
	if splitNumber.MatchString(text) {
		rest = "" // Not a duration, rather than one with the digits run together.
	}
	if bareNumber.MatchString(rest) && rest != "0" {
		if _, err := ParseDuration(rest + "s"); err != nil {
			return 0, fmt.Errorf("the duration %s has no unit, and as seconds is over the limit of %s", rest, FormatDuration(maxDuration))
		}
		return 0, fmt.Errorf("the duration %s has no unit: did you mean \"%ss\"?", rest, rest)
	}
	var days float64
	if match := daysPattern.FindStringSubmatch(rest); match != nil {
		days, _ = strconv.ParseFloat(match[1], 64) // Out of range gives +Inf, refused below.
		rest = "0s" + match[2]
	}
	duration, err := time.ParseDuration(rest)
	switch {
	case err != nil || duration < 0:
		return 0, fmt.Errorf("%q is not a duration: write one such as \"90s\", \"1h30m\" or \"2d\"", text)
	case days*float64(Day)+float64(duration) > float64(maxDuration):
		return 0, fmt.Errorf("the duration %q is over the limit of %s", text, FormatDuration(maxDuration))
	}
	return duration + time.Duration(days*float64(Day)), nil
}

// FormatDuration writes d as ParseDuration reads it, without parts that are zero.
func FormatDuration(d time.Duration) string {
	var text string
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{Day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d >= unit.size {
			text += strconv.FormatInt(int64(d/unit.size), 10) + unit.name
			d %= unit.size
		}
	}
	if d != 0 || text == "" {
		text += d.String()
	}
	return text
}

// Count writes n and a noun that takes a plain plural, as in "3 tasks".
func Count[N ~int | ~uint32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
