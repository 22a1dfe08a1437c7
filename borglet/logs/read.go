package logs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"borgcell/cell"
	"borgcell/cell/api"
)

const pieceSize = 64 * cell.KiB

// Read sends the output that lies past from, stdout before stderr, and moves from along.
// It sends no more than was there when it looked, so that a flood on one stream cannot starve the other.
func Read(dir string, from *Offsets, send func(*api.LogData) error) error {
	for i := range streams {
		if err := readStream(dir, i, &from[i], send); err != nil {
			return err
		}
	}
	return nil
}

// SkipToTail moves the offsets that are at the start to within size of the end.
func (o *Offsets) SkipToTail(dir string, size uint64) {
	for i, stream := range streams {
		starts, _ := segments(dir, stream) // Reading reports what is wrong.
		if o[i] > 0 || len(starts) == 0 {
			continue
		}
		last := starts[len(starts)-1]
		if info, err := os.Stat(segmentPath(dir, stream, last)); err == nil {
			o[i] = max(last+uint64(info.Size()), size) - size
		}
	}
}

func readStream(dir string, i int, from *uint64, send func(*api.LogData) error) error {
	starts, err := segments(dir, streams[i])
	if err != nil {
		return err
	}
	reader := reader{stream: api.LogData_Stream(i), offset: from, send: send}
	for n, start := range starts {
		if n+1 < len(starts) && starts[n+1] <= *from {
			continue
		}
		if err := reader.readSegment(segmentPath(dir, streams[i], start), start); err != nil {
			return err
		}
	}
	return nil
}

type reader struct {
	stream api.LogData_Stream
	offset *uint64
	send   func(*api.LogData) error
}

func (r reader) readSegment(path string, start uint64) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // Rotated away since the listing. The next segment shows the gap.
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if start > *r.offset {
		notice := fmt.Appendf(nil, "%s of %s was dropped: a log keeps its last %s, and nothing is added while the disk is full",
			cell.FormatSize(int64(start-*r.offset)), streams[r.stream], cell.FormatSize(MaxSegments*SegmentSize))
		if err := r.send(&api.LogData{Stream: api.LogData_NOTICE, Data: notice}); err != nil {
			return err
		}
		*r.offset = start
	}
	for end := start + uint64(info.Size()); *r.offset < end; {
		data := make([]byte, min(uint64(pieceSize), end-*r.offset))
		if _, err := io.ReadFull(io.NewSectionReader(file, int64(*r.offset-start), pieceSize), data); err != nil {
			return err
		}
		*r.offset += uint64(len(data))
		if err := r.send(&api.LogData{Stream: r.stream, Data: data, EndOffset: *r.offset}); err != nil {
			return err
		}
	}
	return nil
}
