// Package plaintext reads text as editors save it, and names the characters that only look like plain ones.
package plaintext

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"borgcell/cell"
)

// NotText says where and why bytes are not text.
type NotText struct {
	Line   int
	Reason string
}

func (e *NotText) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Reason) }

// Read returns UTF-8, or UTF-16 with a byte-order mark, as UTF-8 with LF line ends. It guesses at no other encoding.
func Read(source io.Reader, limit int64) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), limit+1))
	if err != nil {
		return "", err
	}
	if int64(len(data)) > limit {
		return "", fmt.Errorf("it is over the limit of %s", cell.FormatSize(limit))
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	for offset, r := range text {
		var reason string
		switch {
		case r == 0:
			reason = "there is a NUL byte, as in a binary file, UTF-32, or UTF-16 without a byte-order mark"
		case r == utf8.RuneError && !strings.HasPrefix(text[offset:], string(utf8.RuneError)):
			reason = fmt.Sprintf("the byte 0x%02X is not valid UTF-8, as in a file saved as Windows-1252 (ANSI) or another code page", text[offset])
		default:
			continue
		}
		return "", &NotText{Line: 1 + strings.Count(text[:offset], "\n"), Reason: reason + ": save the file as UTF-8"}
	}
	return text, nil
}

// ReadFile is Read for the file at path.
func ReadFile(path string, limit int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Read(file, limit)
}
