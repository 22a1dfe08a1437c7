package usage

import (
	"context"
	"encoding/binary"
	"iter"
	"math"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Format is the version of the layout below, of a packed row, and of the hash that makes a Subject.
const Format = 1

const (
	// formatKey holds Format in decimal.
	formatKey = "format"
	// headPrefix, a shelf and a start lead to a head.
	headPrefix = "h"
	// partPrefix, a shelf, the frame's number of parts, one of those and a start lead to packed rows. So a subject's rows are next to each other.
	partPrefix = "p"
)

// Reader yields, in order, the keys from one up to another, and their values.
type Reader func(ctx context.Context, from, to string) (iter.Seq2[string, []byte], error)

// A tier keeps its latest frames: so many, or as many as fit in shelfBytes. It goes by count so that a wrong clock erases nothing.
// The step of the first is the sampler's, and a frame of each other is the mean of those of the tier before it.
var tiers = [...]struct {
	step   time.Duration
	frames int
}{{0, 1440}, {5 * time.Minute, 2 * 288}, {time.Hour, 35 * 24}}

const shelfBytes = 48 << 20

// shelf holds one family's frames of one tier.
type shelf struct {
	family family
	tier   int
}

// head describes a stored frame. Times are in Unix seconds.
type head struct {
	shelf
	start, end int64
	// sampled is how much of that time is not a gap.
	sampled      int64
	parts, bytes int
}

func keyAt(start int64, prefix string, path ...byte) string {
	return string(binary.BigEndian.AppendUint64(append([]byte(prefix), path...), uint64(max(start, 0))))
}

func (s shelf) headKey(start int64) string {
	return keyAt(start, headPrefix, byte(s.family), byte(s.tier))
}

func (s shelf) partKey(parts, part int, start int64) string {
	return keyAt(start, partPrefix, byte(s.family), byte(s.tier), byte(parts), byte(part))
}

func startOf(key string) int64 { return int64(binary.BigEndian.Uint64([]byte(key[len(key)-8:]))) }

func (h head) encode() (value []byte) {
	for _, number := range [...]int64{h.end - h.start, h.sampled, int64(h.parts), int64(h.bytes)} {
		value = binary.BigEndian.AppendUint32(value, uint32(number))
	}
	return value
}

func checkFormat(ctx context.Context, read Reader) error {
	found, err := read(ctx, formatKey, formatKey+"\x00")
	if err != nil {
		return err
	}
	for _, value := range found {
		if string(value) != strconv.Itoa(Format) {
			return status.Errorf(codes.FailedPrecondition, "usage over time is stored in format %s, and this borgmaster reads format %d: use a newer one", value, Format)
		}
	}
	return nil
}

// heads returns those that start at a time or later, oldest first.
func (s shelf) heads(ctx context.Context, read Reader, from int64) (heads []head, err error) {
	found, err := read(ctx, s.headKey(from), s.headKey(math.MaxInt64))
	if err != nil {
		return nil, err
	}
	for key, value := range found {
		if len(value) != 16 {
			return nil, errDamaged
		}
		number := func(i int) int64 { return int64(binary.BigEndian.Uint32(value[4*i:])) }
		h := head{shelf: s, start: startOf(key), end: startOf(key) + number(0), sampled: number(1), parts: int(number(2)), bytes: int(number(3))}
		if h.sampled == 0 || h.parts == 0 || h.parts > maxParts {
			return nil, errDamaged
		}
		heads = append(heads, h)
	}
	return heads, nil
}

// addTo adds a stored frame to another, so many times. It adds nothing of one whose writing or dropping was cut short, and reports that.
func (h head) addTo(ctx context.Context, read Reader, sum *Frame, weight int64) (whole bool, err error) {
	var parts [][]byte
	for i := range h.parts {
		found, err := read(ctx, h.partKey(h.parts, i, h.start), h.partKey(h.parts, i, h.start+1))
		if err != nil {
			return false, err
		}
		for _, part := range found {
			parts = append(parts, part)
		}
	}
	if len(parts) < h.parts {
		return false, nil
	}
	for _, part := range parts {
		if err := unpack(part, func(Subject) bool { return true }, func(s Subject, r *row) { sum.row(s).add(r, weight) }); err != nil {
			return false, err
		}
	}
	return true, nil
}
