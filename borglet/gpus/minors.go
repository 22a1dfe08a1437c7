package gpus

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// driverFacts holds a file for each device, which is the only place that joins its UUID to its /dev/nvidiaN.
const driverFacts = "/proc/driver/nvidia/gpus/*/information"

// findMinors fills in the device files' numbers. Where the driver does not say, they are taken to be nvidia-smi's.
func (s *Set) findMinors(onHost []device) {
	minors := map[string]uint32{}
	note := func(id, number string) {
		if minor, err := strconv.ParseUint(number, 10, 8); err == nil {
			minors[id] = uint32(minor)
		}
	}
	for _, id := range s.IDs {
		note(id, id)
	}
	for _, d := range onHost {
		note(d.uuid, d.number)
	}
	paths, _ := filepath.Glob(driverFacts)
	for _, path := range paths {
		facts, _ := os.ReadFile(path)
		note(fact(string(facts), "GPU UUID"), fact(string(facts), "Device Minor"))
	}
	for _, id := range s.IDs {
		minor, known := minors[id]
		if !known { // Hiding the rest might hide this one.
			s.minors = nil
			return
		}
		s.minors = append(s.minors, minor)
	}
	for _, minor := range minors {
		s.HostMinors = append(s.HostMinors, minor)
	}
	slices.Sort(s.HostMinors)
	s.HostMinors = slices.Compact(s.HostMinors)
}

func fact(facts, name string) string {
	_, rest, _ := strings.Cut(facts, name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// Hidden returns the HostMinors of all but the given devices.
func (s Set) Hidden(given []uint32) []uint32 {
	return slices.DeleteFunc(slices.Clone(s.HostMinors), func(minor uint32) bool {
		return slices.ContainsFunc(given, func(device uint32) bool { return s.minors[device] == minor })
	})
}
