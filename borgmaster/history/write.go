package history

import (
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// keyOverhead is what a block or an ended placement is charged for its key, and for its share of the index.
const keyOverhead = 48

type block struct {
	entry
	events []numbered
}

func (s *Store) write(sequence uint64, events []*cell.Event) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	var blocks [tiers][]block
	for number, event := range events {
		list := &blocks[TierOf(event)]
		if last := len(*list) - 1; last < 0 || len((*list)[last].events) == blockEvents || (*list)[last].atMs != event.AtMs {
			*list = append(*list, block{entry: entry{sequence: sequence, atMs: event.AtMs}})
		}
		last := &(*list)[len(*list)-1]
		last.events = append(last.events, numbered{event, number})
	}
	batch := s.db.NewBatch()
	defer batch.Close()
	err := batch.Set([]byte(sequenceKey), strconv.AppendUint(nil, sequence, 10), nil)
	for tier, list := range blocks {
		open := &s.shelves[tier].open
		if len(list) > 0 && (open.directory.len()+len(list) > s.segmentBlocks || open.Bytes >= segmentBytes) {
			err = errors.Join(err, s.seal(Tier(tier)))
		}
		for i := range list {
			err = errors.Join(err, list[i].store(batch, open.blockKey(open.directory.len()+i)))
		}
	}
	if err == nil {
		err = batch.Commit(pebble.NoSync)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for tier, list := range blocks {
		for _, block := range list {
			s.shelves[tier].open.add(block.entry, block.events)
		}
	}
	return nil
}

// store also works out the block's size.
func (b *block) store(batch *pebble.Batch, key []byte) (err error) {
	data := make([]byte, entrySize, entrySize+64*len(b.events))
	var encoded []byte
	for _, event := range b.events {
		if encoded, err = (proto.MarshalOptions{}).MarshalAppend(encoded[:0], event.Event); err != nil {
			return err
		}
		data = append(binary.AppendUvarint(binary.AppendUvarint(data, uint64(event.number)), uint64(len(encoded))), encoded...)
		if p := event.Ended; p != nil {
			if encoded, err = (proto.MarshalOptions{}).MarshalAppend(encoded[:0], p); err == nil {
				err = batch.Set(endedKey(p.JobId, uint64(p.Index), p.Id), encoded, nil)
			}
			if err != nil {
				return err
			}
			b.bytes += int64(len(encoded) + keyOverhead)
		}
	}
	b.bytes += int64(len(data) + keyOverhead)
	b.appendTo(data[:0])
	return batch.Set(key, data, nil)
}

// seal stores the index of a tier's open segment, and opens the next. The caller holds writing.
func (s *Store) seal(tier Tier) error {
	shelf := &s.shelves[tier]
	open := &shelf.open
	if open.directory.len() == 0 {
		return nil
	}
	batch := s.db.NewBatch()
	defer batch.Close()
	summary, err := binary.Append(nil, binary.BigEndian, open.summary)
	err = errors.Join(err, batch.Set(open.key(summaryPrefix), summary, nil), batch.Set(open.key(directoryPrefix), open.directory, nil))
	for t, list := range open.index {
		err = errors.Join(err, batch.Set(open.indexKey(t), *list, nil))
	}
	if err == nil {
		err = batch.Commit(pebble.NoSync)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	shelf.full = append(slices.Clip(shelf.full), segment{summary: open.summary, tier: tier})
	shelf.open = newSegment(tier, open.Number+1)
	return nil
}
