package cell

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxKeyLength = 253

// CheckKey checks the KEY of KEY=VALUE, for which any script will do. What says whose it is, as in "a label".
func CheckKey(what, text string) error {
	valid := nearestKey(text)
	if valid == text {
		return nil
	}
	return fmt.Errorf(`%s is not %s's name: write one word of up to %d bytes without "=", such as %q`, quote(text), what, maxKeyLength, valid)
}

func nearestKey(text string) string {
	if text != "" && len(text) <= maxKeyLength && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '=' }) {
		return text // As nearly all are.
	}
	visible := strings.Map(func(r rune) rune {
		if r == utf8.RuneError || unicode.Is(unicode.Cf, r) && !unicode.Is(unicode.Join_Control, r) { // Some scripts are spelt with joiners.
			return -1
		}
		return r
	}, text)
	key := strings.Join(strings.FieldsFunc(visible, func(r rune) bool { return r == '=' || unicode.IsSpace(r) || unicode.IsControl(r) }), "_")
	return cmp.Or(strings.ToValidUTF8(key[:min(len(key), maxKeyLength)], ""), "name")
}
