package store

import (
	"encoding/binary"
	"fmt"

	"borgcell/cell/api"
)

// Format is the version of the layout below and of the records' meaning.
const Format = 1

const (
	// formatKey holds Format in decimal.
	formatKey = "format"
	// headKey holds the epoch and the sequence of the last commit. Every write compares it.
	headKey = "head"
	// recordPrefix and Record.Key lead to a state.Record.
	recordPrefix = "r/"
	// outboxPrefix, a sequence and a part number lead to a state.Changes with only events.
	outboxPrefix = "outbox/"
	// stagePrefix and a number lead to a Chunk of a commit too large for one transaction.
	stagePrefix = "stage/"
	// publishedKey exists while the staged chunks are committed but not all unpacked.
	publishedKey = "published"
)

func encodeHead(position *api.Position) string {
	return fmt.Sprint(position.Epoch, " ", position.Sequence)
}

func decodeHead(value []byte) (*api.Position, error) {
	var position api.Position
	if _, err := fmt.Sscan(string(value), &position.Epoch, &position.Sequence); err != nil {
		return nil, fmt.Errorf("the stored position %q is damaged: %w", value, err)
	}
	return &position, nil
}

func numbered(prefix string, numbers ...uint64) string {
	key := []byte(prefix)
	for _, number := range numbers {
		key = binary.BigEndian.AppendUint64(key, number)
	}
	return string(key)
}
