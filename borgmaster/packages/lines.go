package packages

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
)

// cachedLinesSize bounds the memory of the files of lines that were read last.
const cachedLinesSize = 4 * cell.MaxLinesSize

// lineCache keeps each task of a job from costing a read of its whole file.
type lineCache struct {
	mu    sync.Mutex
	files *simplelru.LRU[Key, []string]
	size  int64
}

func sizeOf(lines []string) (size int64) {
	for _, line := range lines {
		size += int64(len(line)) + 16
	}
	return size
}

// Lines returns those of a for_each file that is here.
func (s *Store) Lines(key Key) ([]string, error) {
	c := &s.lines
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files == nil {
		c.files, _ = simplelru.NewLRU(4096, func(_ Key, lines []string) { c.size -= sizeOf(lines) }) // Fails only for a size below 1.
	}
	if lines, ok := c.files.Get(key); ok {
		return lines, nil
	}
	archive, err := s.Read(key)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	lines, err := readLines(archive)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the file of for_each is unusable: %v", err)
	}
	c.files.Add(key, lines)
	for c.size += sizeOf(lines); c.size > cachedLinesSize; {
		c.files.RemoveOldest()
	}
	return lines, nil
}

func readLines(archive io.Reader) ([]string, error) {
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return nil, err
	}
	entries := tar.NewReader(unzipped)
	if header, err := entries.Next(); err != nil {
		return nil, err
	} else if header.Size > cell.MaxLinesSize {
		return nil, errors.New("it is over the limit of " + cell.FormatSize(cell.MaxLinesSize))
	}
	var text strings.Builder
	if _, err := io.Copy(&text, entries); err != nil {
		return nil, err
	} else if !utf8.ValidString(text.String()) || strings.Contains(text.String(), "\x00") {
		return nil, errors.New("it is not text")
	}
	return cell.SplitLines(text.String())
}
