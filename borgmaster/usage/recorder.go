package usage

import (
	"context"
	"iter"
	"slices"
	"strconv"
	"time"
)

// Writer sets keys, and deletes those whose value is nil, in order. If it fails, it may have changed the first few.
type Writer func(context.Context, iter.Seq2[string, []byte]) error

type change struct {
	key   string
	value []byte
}

// Recorder stores frames. There is one at a time, and after an error it must be opened anew.
type Recorder struct {
	read       Reader
	write      Writer
	shelves    map[shelf][]head
	shelfBytes int
	// pending puts a head before its parts and deletes it after them, so that no part is ever forgotten.
	pending []change
}

// Open goes on from what is stored. It refuses another format.
func Open(ctx context.Context, read Reader, write Writer) (*Recorder, error) {
	if err := checkFormat(ctx, read); err != nil {
		return nil, err
	}
	r := &Recorder{read: read, write: write, shelfBytes: shelfBytes, shelves: map[shelf][]head{}, pending: []change{{formatKey, []byte(strconv.Itoa(Format))}}}
	for f := range families {
		for tier := range tiers {
			heads, err := shelf{f, tier}.heads(ctx, read, 0)
			if err != nil {
				return nil, err
			}
			r.shelves[shelf{f, tier}] = heads
		}
	}
	return r, nil
}

// clockSlack is how far ahead of this master's clock an earlier one may have been. Frames beyond that are dropped.
const clockSlack = 15 * time.Minute

// Due returns the time that a sample taken now would stand for. If that is none, as it is covered already, end is when to ask again.
func (r *Recorder) Due(now time.Time, step time.Duration) (start, end time.Time, due bool) {
	start = now.Truncate(step)
	end = start.Add(step)
	if heads := r.shelves[shelf{totals, 0}]; len(heads) > 0 {
		last := time.Unix(heads[len(heads)-1].end, 0)
		if last.After(now) && last.Sub(now) < clockSlack {
			return last, last, false
		} else if last.After(start) && !last.After(now) {
			start = last
		}
	}
	return start, end, true
}

// Append stores a frame for a time that Due gave.
func (r *Recorder) Append(ctx context.Context, frame *Frame, start, end time.Time) error {
	for f := range families {
		for tier := range tiers {
			r.dropAfter(shelf{f, tier}, start.Unix())
		}
		for tier := 1; tier < len(tiers); tier++ {
			if err := r.average(ctx, shelf{f, tier}, start.Unix()); err != nil {
				return err
			}
		}
		r.put(frame, head{shelf: shelf{f, 0}, start: start.Unix(), end: end.Unix(), sampled: end.Unix() - start.Unix()})
	}
	return r.flush(ctx)
}

func (r *Recorder) flush(ctx context.Context) error {
	changes := r.pending
	r.pending = nil
	return r.write(ctx, func(yield func(string, []byte) bool) {
		for _, c := range changes {
			if !yield(c.key, c.value) {
				return
			}
		}
	})
}

// average makes the frames of a shelf whose time is over. It reads the finer ones back, so a new leader goes on where the last left off.
func (r *Recorder) average(ctx context.Context, to shelf, now int64) error {
	step := int64(tiers[to.tier].step / time.Second)
	for finer := r.unaveraged(shelf{to.family, to.tier - 1}); len(finer) > 0; {
		start := finer[0].start / step * step
		mean, sum := head{shelf: to, start: start, end: start + step}, newFrame()
		if mean.end > now {
			break
		}
		for ; len(finer) > 0 && finer[0].start < mean.end; finer = finer[1:] {
			whole, err := finer[0].addTo(ctx, r.read, sum, finer[0].sampled)
			if err != nil {
				return err
			} else if whole {
				mean.sampled += finer[0].sampled
			}
		}
		if mean.sampled == 0 {
			continue
		}
		for _, row := range sum.rows {
			row.divide(mean.sampled)
		}
		r.put(sum, mean)
		if err := r.flush(ctx); err != nil { // The next tier reads it.
			return err
		}
	}
	return nil
}

// unaveraged returns the frames that the next tier has yet to take in.
func (r *Recorder) unaveraged(s shelf) []head {
	heads, coarser := r.shelves[s], r.shelves[shelf{s.family, s.tier + 1}]
	switch {
	case s.tier == len(tiers)-1:
		return nil
	case len(coarser) == 0:
		return heads
	}
	return heads[firstFrom(heads, coarser[len(coarser)-1].end):]
}

// firstFrom returns the index of the first head that starts at a time or later.
func firstFrom(heads []head, start int64) int {
	at, _ := slices.BinarySearchFunc(heads, start, func(h head, start int64) int { return int(h.start - start) })
	return at
}

func (r *Recorder) put(frame *Frame, h head) {
	parts := frame.pack(h.family)
	h.parts = len(parts)
	for _, part := range parts {
		h.bytes += len(part)
	}
	r.pending = append(r.pending, change{h.headKey(h.start), h.encode()})
	for i, part := range parts {
		if part == nil {
			part = []byte{}
		}
		r.pending = append(r.pending, change{h.partKey(h.parts, i, h.start), part})
	}
	heads, bytes := append(r.shelves[h.shelf], h), 0
	for _, kept := range heads {
		bytes += kept.bytes
	}
	r.shelves[h.shelf] = heads
	for needed := max(len(r.unaveraged(h.shelf)), 1); len(heads) > needed && (len(heads) > tiers[h.tier].frames || bytes > r.shelfBytes); heads = heads[1:] {
		bytes -= heads[0].bytes
		r.drop(heads[0])
	}
	r.shelves[h.shelf] = heads
}

// dropAfter drops what a master wrote whose clock was far ahead.
func (r *Recorder) dropAfter(s shelf, now int64) {
	heads := r.shelves[s]
	for ; len(heads) > 0 && heads[len(heads)-1].end > now; heads = heads[:len(heads)-1] {
		r.drop(heads[len(heads)-1])
	}
	r.shelves[s] = heads
}

func (r *Recorder) drop(h head) {
	for i := range h.parts {
		r.pending = append(r.pending, change{key: h.partKey(h.parts, i, h.start)})
	}
	r.pending = append(r.pending, change{key: h.headKey(h.start)})
}
