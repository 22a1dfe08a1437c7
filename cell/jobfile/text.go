package jobfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"borgcell/cell"
)

// notText says where and why bytes are not text.
type notText struct {
	line   int
	reason string
}

func (e *notText) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.reason) }

// decodeText reads text as any editor saves it, and returns it as UTF-8 with LF line ends.
func decodeText(source io.Reader, limit int64) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(source, textunicode.BOMOverride(transform.Nop)), limit+1))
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
			reason = "there is a NUL byte, as in a binary file or in UTF-16 without a byte-order mark"
		case r == utf8.RuneError && !strings.HasPrefix(text[offset:], string(utf8.RuneError)):
			reason = fmt.Sprintf("the byte 0x%02X is not valid UTF-8", text[offset])
		default:
			continue
		}
		return "", &notText{line: 1 + strings.Count(text[:offset], "\n"), reason: reason + ": save the file as UTF-8"}
	}
	return text, nil
}

func unreadable(name string, err error) Problem {
	if bad, ok := errors.AsType[*notText](err); ok {
		return Problem{Place: Place{File: name, Line: bad.line}, Message: bad.reason}
	}
	return Problem{Place: Place{File: name}, Message: "cannot read the file: " + cause(err).Error()}
}

// cause strips the operation and path from an error whose message will name the file itself.
func cause(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}

// lookalikeHint names the first character of text that word processors and web
// pages put in the place of a plain one. It is for text that failed to parse.
func lookalikeHint(text string) string {
	for _, r := range text {
		var what, remedy string
		switch {
		case r < utf8.RuneSelf:
			continue
		case strings.ContainsRune("“”„‟‘’‚‛«»", r):
			what, remedy = "a curly quote, "+string(r), `type a straight " or ' instead`
		case strings.ContainsRune("\u00a0\u2007\u202f", r):
			what, remedy = "a no-break space", "type a plain space instead"
		case unicode.Is(unicode.Zs, r):
			what, remedy = "a special space", "type a plain space instead"
		case unicode.Is(unicode.Cf, r):
			what, remedy = "an invisible character", "delete it"
		case unicode.Is(unicode.Pd, r) || r == '−':
			what, remedy = "a dash, "+string(r), "type a plain - instead"
		default:
			continue
		}
		return fmt.Sprintf(" (there is %s, %U: %s)", what, r, remedy)
	}
	return ""
}

// lineOf returns the line of text with that number, from 1.
func lineOf(text string, number int) string {
	for line := range strings.Lines(text) {
		if number--; number == 0 {
			return line
		}
	}
	return ""
}
