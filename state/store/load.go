package store

import (
	"context"
	"encoding/binary"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/state"
)

const keysPerRead = 100_000

// Load reads the whole cell. No commit may run meanwhile.
func (w *Writer) Load(ctx context.Context) (*state.Cell, error) {
	loaded := state.New()
	err := w.scan(ctx, recordPrefix, recordPrefix, func(key, value []byte) error {
		record := &state.Record{}
		if err := proto.Unmarshal(value, record); err != nil || record.Kind == nil {
			return fmt.Errorf("the record at %q is damaged", key)
		}
		loaded.Apply(record)
		return nil
	})
	return loaded, err
}

// Outbox passes on, in order, the events of each commit after a sequence that have not been trimmed.
func (w *Writer) Outbox(ctx context.Context, after uint64, deliver func(sequence uint64, events []*cell.Event) error) error {
	var sequence uint64
	pending := &state.Changes{}
	flush := func() error {
		events := pending.Events
		if pending = new(state.Changes); len(events) == 0 {
			return nil
		}
		return deliver(sequence, events)
	}
	err := w.scan(ctx, outboxPrefix, numbered(outboxPrefix, after+1), func(key, value []byte) error {
		if next := binary.BigEndian.Uint64(key[len(outboxPrefix):]); next != sequence {
			if err := flush(); err != nil {
				return err
			}
			sequence = next
		}
		return proto.UnmarshalOptions{Merge: true}.Unmarshal(value, pending)
	})
	if err != nil {
		return err
	}
	return flush()
}

func (w *Writer) scan(ctx context.Context, prefix, from string, visit func(key, value []byte) error) error {
	for {
		page, err := w.client.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)), clientv3.WithLimit(keysPerRead))
		if err != nil {
			return err
		}
		for _, entry := range page.Kvs {
			if err := visit(entry.Key, entry.Value); err != nil {
				return err
			}
		}
		if !page.More {
			return nil
		}
		from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
}
