package reclaim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"time"
)

// The saved form is a version byte, the time of the last sample, a savedTask for each task, and a checksum.
const (
	formatVersion = 1
	headerSize    = 1 + 8
)

var byteOrder = binary.LittleEndian

var errDamaged = errors.New("the saved usage history is damaged")

type savedTask struct {
	ID      uint64
	History history
}

// MarshalBinary returns what the Estimator has learnt, in under 1 KiB a task.
func (e *Estimator) MarshalBinary() ([]byte, error) {
	tasks := make([]savedTask, 0, len(e.tasks))
	for _, id := range slices.Sorted(maps.Keys(e.tasks)) {
		tasks = append(tasks, savedTask{id, e.tasks[id].history})
	}
	header := byteOrder.AppendUint64([]byte{formatVersion}, uint64(e.last.UnixMilli()))
	data, err := binary.Append(header, byteOrder, tasks)
	if err != nil {
		return nil, err
	}
	return byteOrder.AppendUint32(data, crc32.ChecksumIEEE(data)), nil
}

// UnmarshalBinary replaces what an Estimator from New has learnt, and keeps its Config. Usage may have
// risen since the data was saved, so nothing is reclaimed until the next sample. An error changes nothing.
func (e *Estimator) UnmarshalBinary(data []byte) error {
	if len(data) > 0 && data[0] != formatVersion {
		return fmt.Errorf("the saved usage history has format %d, and this version reads %d", data[0], formatVersion)
	}
	end, taskSize := len(data)-crc32.Size, binary.Size(savedTask{})
	if end < headerSize || (end-headerSize)%taskSize != 0 || crc32.ChecksumIEEE(data[:end]) != byteOrder.Uint32(data[end:]) {
		return errDamaged
	}
	tasks := make([]savedTask, (end-headerSize)/taskSize)
	if _, err := binary.Decode(data[headerSize:end], byteOrder, tasks); err != nil {
		return err
	}
	*e = *New(Config{Window: e.window})
	e.last = time.UnixMilli(int64(byteOrder.Uint64(data[1:])))
	for _, task := range tasks {
		e.tasks[task.ID] = &record{history: task.History, reservation: task.History.Limit}
	}
	return nil
}
