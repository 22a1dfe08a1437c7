package store

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Format is the version of the layout below and of the records' meaning.
const Format = 1

// The cell is a checkpoint and the log of the commits since. etcd pays by the key, in time and
// in memory, so records are packed: a commit or a checkpoint is cut into values of partBytes.
const (
	// formatKey holds Format in decimal.
	formatKey = "format"
	// headKey holds the Head. Every write compares it.
	headKey = "head"
	// logPrefix, a sequence and a part number lead to a piece of an Entry.
	// Parts beyond the head belong to a commit that has not been made, and mean nothing.
	logPrefix = "log/"
	// baseKey holds the Head that the checkpoint stands at.
	baseKey = "base"
	// checkpointPrefix, a sequence and a part number lead to a state.Changes with only records.
	checkpointPrefix = "checkpoint/"

	partBytes = 1 << 20
)

// Head names a commit. The sequence rises by one with each, and the epoch with each takeover.
type Head struct{ Epoch, Sequence uint64 }

// encode keeps the order, so that etcd can compare epochs.
func (h Head) encode() string { return numbered("", h.Epoch, h.Sequence) }

// decodeHead gives the zero Head for a key that is absent.
func decodeHead(found []*mvccpb.KeyValue) (Head, error) {
	switch {
	case len(found) == 0:
		return Head{}, nil
	case len(found[0].Value) != 16:
		return Head{}, fmt.Errorf("the stored position %q is damaged", found[0].Value)
	}
	return Head{binary.BigEndian.Uint64(found[0].Value), binary.BigEndian.Uint64(found[0].Value[8:])}, nil
}

// FormatError is the refusal of a cell that another version of Borgcell has stored.
type FormatError struct{ Stored string }

func (e *FormatError) Error() string {
	return fmt.Sprintf("the cell is stored in format %s, and this borgmaster reads format %d: use a newer one", e.Stored, Format)
}

func checkFormat(found []*mvccpb.KeyValue) error {
	if len(found) > 0 && string(found[0].Value) != strconv.Itoa(Format) {
		return &FormatError{string(found[0].Value)}
	}
	return nil
}

func numbered(prefix string, numbers ...uint64) string {
	key := []byte(prefix)
	for _, number := range numbers {
		key = binary.BigEndian.AppendUint64(key, number)
	}
	return string(key)
}

func deleteRange(from, to string) clientv3.Op { return clientv3.OpDelete(from, clientv3.WithRange(to)) }
