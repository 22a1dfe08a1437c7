package history

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

const (
	blockEvents   = 256
	segmentBlocks = 4096
	segmentBytes  = 8 * cell.MiB
)

var errDamaged = errors.New("the history is damaged")

// entry describes a block.
type entry struct {
	sequence uint64
	atMs     int64
	// bytes is about what the block takes before compression, with its ended placements.
	bytes int64
}

const entrySize = 24

func (e entry) appendTo(data []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(data, e.sequence), uint64(e.atMs)), uint64(e.bytes))
}

// directory is the entries of a segment's blocks. A block begins with its own.
type directory []byte

func (d directory) len() int { return len(d) / entrySize }

func (d directory) at(place int) entry {
	data := d[place*entrySize:]
	return entry{binary.BigEndian.Uint64(data), int64(binary.BigEndian.Uint64(data[8:])), int64(binary.BigEndian.Uint64(data[16:]))}
}

// summary is what stays in memory of every segment. Its times are not those of its ends, since a clock can be set back.
type summary struct {
	Number                      uint64
	FirstSequence, LastSequence uint64
	EarliestMs, LatestMs        int64
	Bytes                       int64
}

// segment has a directory and an index only while it is open. Those are only ever appended to, so a reader may keep what it has seen of them.
type segment struct {
	summary
	tier      Tier
	directory directory
	index     map[term]*postings
}

// postings holds the places of blocks, rising, in two bytes each.
type postings []byte

// shelf is one tier.
type shelf struct {
	full []segment
	open segment
	// pruned is the last commit that has been deleted since the store was opened.
	pruned uint64
}

func newSegment(tier Tier, number uint64) segment {
	return segment{tier: tier, index: map[term]*postings{}, summary: summary{Number: number, EarliestMs: math.MaxInt64, LatestMs: math.MinInt64}}
}

func (g *segment) key(prefix byte) []byte {
	return binary.BigEndian.AppendUint64([]byte{prefix, byte(g.tier)}, g.Number)
}

func (g *segment) blockKey(place int) []byte {
	return binary.BigEndian.AppendUint32(g.key(blockPrefix), uint32(place))
}

func (g *segment) indexKey(t term) []byte {
	return append(binary.BigEndian.AppendUint32(append(g.key(indexPrefix), t.field), t.number), t.text...)
}

// add takes in a block that has been stored.
func (g *segment) add(block entry, events []numbered) {
	place := binary.BigEndian.AppendUint16(nil, uint16(g.directory.len()))
	if g.directory.len() == 0 {
		g.FirstSequence = block.sequence
	}
	g.directory = block.appendTo(g.directory)
	g.LastSequence, g.Bytes = block.sequence, g.Bytes+block.bytes
	g.EarliestMs, g.LatestMs = min(g.EarliestMs, block.atMs), max(g.LatestMs, block.atMs)
	var last terms
	for _, event := range events {
		own := termsOf(event.Event)
		for i, t := range own {
			if t == last[i] || t.field == 0 { // Neighbours mostly differ only in their machine.
				continue
			}
			list := g.index[t]
			if list == nil {
				list = new(postings)
				g.index[t] = list
			}
			if len(*list) == 0 || [2]byte((*list)[len(*list)-2:]) != [2]byte(place) {
				*list = append(*list, place...)
			}
		}
		last = own
	}
}

// numbered is an event with its place in its commit.
type numbered struct {
	*cell.Event
	number int
}

// eachInBlock yields the events of a block, still encoded.
func eachInBlock(block []byte, each func(number int, encoded []byte) error) error {
	if len(block) < entrySize {
		return errDamaged
	}
	for rest := block[entrySize:]; len(rest) > 0; {
		number, first := binary.Uvarint(rest)
		size, second := binary.Uvarint(rest[max(first, 0):])
		if first <= 0 || second <= 0 || size > uint64(len(rest)-first-second) {
			return errDamaged
		}
		rest = rest[first+second:]
		if err := each(int(number), rest[:size]); err != nil {
			return err
		}
		rest = rest[size:]
	}
	return nil
}

// decodeBlock leaves out the events that promising rejects, which may be nil.
func decodeBlock(block []byte, promising func(encoded []byte) bool) (events []numbered, err error) {
	err = eachInBlock(block, func(number int, encoded []byte) error {
		if promising != nil && !promising(encoded) {
			return nil
		}
		events = append(events, numbered{&cell.Event{}, number})
		return proto.Unmarshal(encoded, events[len(events)-1].Event)
	})
	return events, err
}

func (s *Store) iterateTier(prefix byte, tier Tier) (*pebble.Iterator, error) {
	return s.db.NewIter(&pebble.IterOptions{LowerBound: []byte{prefix, byte(tier)}, UpperBound: []byte{prefix, byte(tier) + 1}})
}

// loadShelf reads the summaries, and indexes the open segment again.
func (s *Store) loadShelf(tier Tier) error {
	shelf := &s.shelves[tier]
	summaries, err := s.iterateTier(summaryPrefix, tier)
	if err != nil {
		return err
	}
	defer summaries.Close()
	shelf.open = newSegment(tier, 0)
	for summaries.First(); summaries.Valid(); summaries.Next() {
		full := segment{tier: tier}
		if _, err := binary.Decode(summaries.Value(), binary.BigEndian, &full.summary); err != nil {
			return errDamaged
		}
		shelf.full, shelf.open.Number = append(shelf.full, full), full.Number+1
	}
	blocks, err := s.iterateTier(blockPrefix, tier)
	if err != nil {
		return err
	}
	defer blocks.Close()
	for blocks.SeekGE(shelf.open.blockKey(0)); blocks.Valid(); blocks.Next() {
		events, err := decodeBlock(blocks.Value(), nil)
		if err != nil {
			return err
		}
		shelf.open.Number = binary.BigEndian.Uint64(blocks.Key()[2:]) // All before it may have been pruned.
		shelf.open.add(directory(blocks.Value()).at(0), events)
	}
	return errors.Join(summaries.Error(), blocks.Error())
}

// segments returns a tier's, oldest first. The index of the open one is cut down to some terms.
func (s *Store) segments(tier Tier, wanted ...term) []segment {
	s.mu.Lock()
	defer s.mu.Unlock()
	shelf := &s.shelves[tier]
	if shelf.open.directory.len() == 0 {
		return shelf.full
	}
	open := shelf.open
	open.index = map[term]*postings{}
	for _, t := range wanted {
		if list := shelf.open.index[t]; list != nil {
			open.index[t] = new(*list)
		}
	}
	return append(slices.Clip(shelf.full), open)
}

// get returns nil for a key that is absent, as those of a segment are once it has been pruned.
func (s *Store) get(key []byte) ([]byte, error) {
	value, closer, err := s.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer closer.Close()
	return slices.Clone(value), nil
}

func (s *Store) directoryOf(g *segment) (directory, error) {
	if g.index != nil {
		return g.directory, nil
	}
	return s.get(g.key(directoryPrefix))
}

func (s *Store) postingsOf(g *segment, t term) (postings, error) {
	if g.index == nil {
		return s.get(g.indexKey(t))
	} else if list := g.index[t]; list != nil {
		return *list, nil
	}
	return nil, nil
}
