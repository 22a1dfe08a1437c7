package cell

import (
	"fmt"
	"strconv"
	"strings"
)

// Band is a named range of priorities.
type Band int

// The bands, lowest first.
const (
	BestEffort Band = iota
	Batch
	Production
	Monitoring
	Bands
)

const productionPriority, monitoringPriority = 120, 360

// MaxPriority is the highest priority.
const MaxPriority = 9999

// String returns the band's name in a job file.
func (b Band) String() string {
	return [...]string{"best_effort", "batch", "production", "monitoring"}[b]
}

// Priority returns the band's lowest priority, which its name stands for.
func (b Band) Priority() uint32 {
	return [...]uint32{0, 100, productionPriority, monitoringPriority}[b]
}

// BandOf returns the band that holds priority.
func BandOf(priority uint32) Band {
	band := Monitoring
	for priority < band.Priority() {
		band--
	}
	return band
}

// ParseBand reads a band's name.
func ParseBand(text string) (Band, error) {
	name := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text)), "-", "_")
	for band := range Bands {
		if name == band.String() {
			return band, nil
		}
	}
	return 0, fmt.Errorf("%q is not a band: the bands are best_effort, batch, production and monitoring", text)
}

// ParsePriority reads a number or a band's name.
func ParsePriority(text string) (uint32, error) {
	if number, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32); err == nil {
		return uint32(number), nil
	}
	if strings.ContainsAny(text, "0123456789") {
		return 0, fmt.Errorf("%q is not a priority: write a whole number from 0 to %d, or a band's name", text, MaxPriority)
	}
	band, err := ParseBand(text)
	return band.Priority(), err
}

// Evicts reports whether a task of one priority may evict one of another: only
// a lower one, and never within the production band, so that no cascade starts there.
func Evicts(priority, victim uint32) bool {
	return victim < priority && (victim < productionPriority || priority >= monitoringPriority)
}

// IsProd reports whether a priority is in the production or the monitoring band. Only prod lends what it does not use, and it never borrows.
func IsProd(priority uint32) bool { return priority >= productionPriority }
