package cell

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable makes text safe to show on one line: nothing in it can move the cursor, or reorder what is around it.
func Printable(text string) string {
	unsafe := func(r rune) bool {
		return r == utf8.RuneError || unicode.IsControl(r) || r >= utf8.RuneSelf && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
	}
	var safe strings.Builder
	for {
		at := strings.IndexFunc(text, unsafe)
		if at < 0 {
			return safe.String() + text
		}
		_, size := utf8.DecodeRuneInString(text[at:])
		safe.WriteString(text[:at] + strings.Trim(strconv.Quote(text[at:at+size]), `"`))
		text = text[at+size:]
	}
}
