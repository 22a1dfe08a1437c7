package cell

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// checkParser checks what parse makes of valid texts, and what it says of invalid ones.
func checkParser[T comparable](t *testing.T, parse func(string) (T, error), valid map[string]T, invalid map[string]string) {
	t.Helper()
	for text, want := range valid {
		if got, err := parse(text); got != want || err != nil {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range invalid {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, %v; want an error with %q", text, got, err, want)
		}
	}
}

func TestSizesAreBinaryHoweverTheyAreSpelt(t *testing.T) {
	checkParser(t, ParseSize, map[string]int64{
		"1G": GiB, "1g": GiB, "1GB": GiB, "1Gi": GiB, "1GiB": GiB, "1024m": GiB, " 1 gib ": GiB, "1\u00a0GiB": GiB,
		"300m": 300 * MiB, "1.5GiB": 1536 * MiB, ".5k": 512, "100B": 100, "0": 0, "1PiB": MaxSize,
	}, map[string]string{
		"512": `"512MiB"`, "4": `"4GiB"`, "1073741824": `"1GiB"`, "": "not a size", "-1G": "not a size", "1,5G": "not a size",
		"1e3M": "not a size", "1GG": "not a size", "2PiB": "over the limit", strings.Repeat("9", 400) + "k": "over the limit",
		"0.3B": "less than a byte",
	})
}

func TestCPUIsCoresOrThousandths(t *testing.T) {
	checkParser(t, ParseCPU, map[string]int64{"0.5": 500, "500m": 500, "2": 2000, ".001": 1, "0": 0, "1.001": 1001, "250 m": 250},
		map[string]string{"": "not an amount", "-1": "not an amount", "500M": "not an amount", "0.5m": "smallest", "0.0001": "smallest", "2000000": "over the limit", "NaN": "not an amount"})
}

func TestDurationsTakeDays(t *testing.T) {
	checkParser(t, ParseDuration, map[string]time.Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1h 30m": 90 * time.Minute, "2d": 2 * Day, "1.5D": 36 * time.Hour, "1d12h": 36 * time.Hour, "0": 0, "10ms": 10 * time.Millisecond,
	}, map[string]string{"30": `"30s"`, "0.5": `"0.5s"`, "": "not a duration", "-1s": "not a duration", "1d-1h": "not a duration", "1d5": "not a duration", "1 5s": "not a duration", "soon": "not a duration", "99999d": "over the limit"})
}

func TestWhatIsFormattedReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		duration := time.Duration(rapid.Int64Range(0, int64(1000*Day/time.Millisecond)).Draw(t, "ms")) * time.Millisecond
		if got, err := ParseDuration(FormatDuration(duration)); got != duration {
			t.Errorf("%v reads back as %v, %v", duration, got, err)
		}
		millis := rapid.Int64Range(0, MaxCPUMillis).Draw(t, "cpu")
		if got, err := ParseCPU(FormatCPU(millis)); got != millis {
			t.Errorf("%d thousandths read back as %d, %v", millis, got, err)
		}
		size := rapid.Int64Range(0, MaxSize).Draw(t, "size")
		if got, err := ParseSize(FormatSize(size)); max(got-size, size-got) > size/200+1 {
			t.Errorf("%d bytes read back as %d, %v", size, got, err)
		}
	})
}

func TestFormatSizePicksTheLargestUnit(t *testing.T) {
	for size, want := range map[int64]string{0: "0B", 1023: "1023B", 1536 * MiB: "1.5GiB", GiB - 1: "1GiB", -2 * KiB: "-2KiB"} {
		if got := FormatSize(size); got != want {
			t.Errorf("FormatSize(%d) = %s, want %s", size, got, want)
		}
	}
}

func TestPriorityIsANumberOrABand(t *testing.T) {
	checkParser(t, ParsePriority, map[string]uint32{"7": 7, "best_effort": 0, "Best-Effort": 0, "batch": 100, "production": 120, "monitoring": 360},
		map[string]string{"prod": "the bands are", "-1": "from 0 to 9999"})
	for priority, want := range map[uint32]Band{0: BestEffort, 99: BestEffort, 100: Batch, 119: Batch, 120: Production, 359: Production, 360: Monitoring, MaxPriority: Monitoring} {
		if got := BandOf(priority); got != want {
			t.Errorf("priority %d is in %s, want %s", priority, got, want)
		}
	}
}
