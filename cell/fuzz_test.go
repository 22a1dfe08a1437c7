package cell

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func seed(f *testing.F, texts ...string) {
	for _, text := range texts {
		f.Add(text)
	}
}

var suggestionAtEnd = regexp.MustCompile(`(?:such as|did you mean) ("(?:[^"\\]|\\.)*")\??$`)

// suggested returns the text that an error ends by suggesting.
func suggested(err error) (string, bool) {
	match := suggestionAtEnd.FindStringSubmatch(err.Error())
	if match == nil {
		return "", false
	}
	text, unquotable := strconv.Unquote(match[1])
	return text, unquotable == nil
}

// parsedOrHelped returns what parse makes of text. If it refuses that, it must take what it suggests.
func parsedOrHelped[T any](t *testing.T, parse func(string) (T, error), text string) (T, bool) {
	value, err := parse(text)
	if err != nil {
		if better, ok := suggested(err); ok {
			if _, again := parse(better); again != nil {
				t.Errorf("%v, but then: %v", err, again)
			}
		}
	}
	return value, err == nil
}

func FuzzQuantities(f *testing.F) {
	seed(f, "1.5GiB", "300m", "512", "1 kb", ".5", "0.0001", "1023.999k", "1h30m", "2d", "1.5d 2h", "90", "36500d", "production", "9999", "0.00000000000001", "9999999999")
	f.Fuzz(func(t *testing.T, text string) {
		if size, ok := parsedOrHelped(t, ParseSize, text); ok {
			again, err := ParseSize(FormatSize(size))
			if size < 0 || size > MaxSize || err != nil || math.Abs(float64(again-size)) > float64(size)/100 {
				t.Errorf("the size %q is %d, and reads back as %d, %v", text, size, again, err)
			}
		}
		if millis, ok := parsedOrHelped(t, ParseCPU, text); ok {
			if again, err := ParseCPU(FormatCPU(millis)); millis < 0 || again != millis || err != nil {
				t.Errorf("the CPU %q is %d, and reads back as %d, %v", text, millis, again, err)
			}
		}
		if duration, ok := parsedOrHelped(t, ParseDuration, text); ok {
			if again, err := ParseDuration(FormatDuration(duration)); duration < 0 || again != duration || err != nil {
				t.Errorf("the duration %q is %v, and reads back as %v, %v", text, duration, again, err)
			}
		}
		if priority, ok := parsedOrHelped(t, ParsePriority, text); ok {
			if again, err := ParsePriority(strconv.FormatUint(uint64(priority), 10)); again != priority || err != nil {
				t.Errorf("the priority %q is %d, and reads back as %d, %v", text, priority, again, err)
			}
		}
	})
}

func FuzzNames(f *testing.F) {
	seed(f, "web", "ann/web/3", "My Web", "Größe", "日本語", "9", "Host_1..example.", "a=b\u200b", "web/-1", strings.Repeat("é.", 200))
	f.Fuzz(func(t *testing.T, text string) {
		for _, check := range []func(string) error{CheckLabel, CheckMachineName, func(key string) error { return CheckKey("a label", key) }} {
			if err := check(text); err != nil {
				if better, ok := suggested(err); !ok || check(better) != nil {
					t.Errorf("no valid name is suggested by: %v", err)
				}
			}
		}
		if name, err := ParseName(text, "me"); err == nil {
			full := name.JobName()
			if name.IsTask {
				full = TaskName(full, name.Index)
			}
			if again, err := ParseName(full, "other"); again != name || err != nil {
				t.Errorf("%q is %v, and reads back as %v, %v", text, name, again, err)
			}
		}
	})
}

func TestASuggestedNameKeepsItsLetters(t *testing.T) {
	for name, want := range map[string]string{"Café Crème": "cafe-creme", "größe": "grosse", "we\u200bb": "web", "ｗｅｂ": "web"} {
		if got := NearestLabel(name); got != want {
			t.Errorf("for %q: got %q, want %q", name, got, want)
		}
	}
}

func FuzzRanges(f *testing.F) {
	f.Add([]byte{1, 2, 3, 2, 255, 0, 1})
	f.Fuzz(func(t *testing.T, toggled []byte) {
		var ranges Ranges
		var set [257]bool
		for _, index := range toggled {
			if set[index] = !set[index]; set[index] {
				ranges = ranges.With(uint32(index))
			} else {
				ranges = ranges.Without(uint32(index))
			}
		}
		below := uint32(0)
		for index, in := range set {
			at := uint32(index)
			if ranges.Contains(at) != in || ranges.CountBelow(at) != below || ranges.Skip(at) != at+uint32(slices.Index(set[index:], false)) {
				t.Fatalf("%v is wrong at %d", ranges, index)
			}
			if in {
				below++
			}
		}
	})
}

func FuzzSchedule(f *testing.F) {
	for _, expression := range []string{"30 2 * * mon-fri", "*/7 * * * * *", "@daily", "@every 90m", "0 0 29 2 *", "0 0 30 2 *", "0 0 * * 5-7", ", * * * *"} {
		f.Add(expression, uint32(7_000_000))
	}
	zone, err := LoadZone("Australia/Lord_Howe")
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, expression string, seconds uint32) {
		schedule, err := ParseSchedule(expression, zone)
		if err != nil {
			return
		}
		from := time.Date(2030, 1, 1, 0, 0, int(seconds%1e8), 0, time.UTC).UnixMilli()
		if next := schedule.Next(from); next != 0 && (next <= from || next%1000 != 0 || schedule.Next(next-1) != next || schedule.Latest(next, next) != next) {
			t.Errorf("after %d, %q fires at %d, and after just before that at %d", from, expression, next, schedule.Next(next-1))
		}
	})
}

func FuzzTemplate(f *testing.F) {
	seed(f, "server {address};", "{{host}} {host}:{port} #{index}", "{", "{{{index}}}", "{other}")
	f.Fuzz(func(t *testing.T, each string) {
		list := &Template_List{Job: "web", Each: each, Between: "\x00"}
		if strings.Join(list.pieces(), "") != each {
			t.Fatalf("%q is cut into %q", each, list.pieces())
		}
		task := &Endpoint{Host: "h", Ports: []*Endpoint_NamedPort{{Name: "http", Number: 80}}}
		rendering, err := (&Template{Parts: []*Template_Part{{List: list}}}).Render("ann", map[string]Endpoints{"ann/web": {task, task}}, nil)
		half := len(rendering.Text) / 2
		if err != nil || rendering.Text != rendering.Text[:half]+"\x00"+rendering.Text[:half] || !strings.Contains(each, "{") && rendering.Text[:half] != each {
			t.Errorf("%q gives %q, %v", each, rendering.Text, err)
		}
	})
}

func FuzzMoment(f *testing.F) {
	seed(f, "2h", "yesterday", "2030-01-02 15:04", "15:04", "2030-01-02T15:04:05Z", "monday")
	now := time.Date(2030, 1, 10, 12, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		if moment, err := ParseMoment(text, now); err == nil && moment.Year() >= 0 {
			if again, err := ParseMoment(moment.Format(time.RFC3339Nano), now); err != nil || !again.Equal(moment) {
				t.Errorf("%q is %v, and reads back as %v, %v", text, moment, again, err)
			}
		}
	})
}
