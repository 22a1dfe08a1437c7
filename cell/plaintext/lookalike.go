package plaintext

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Lookalike describes a character that word processors and web pages put in the place of a plain one. For any other it returns "".
func Lookalike(r rune) string {
	var what, remedy string
	switch {
	case r < utf8.RuneSelf:
		return ""
	case strings.ContainsRune("“”„‟‘’‚‛«»", r):
		what, remedy = "a curly quote, "+string(r), `type a straight " or ' instead`
	case strings.ContainsRune("\u00a0\u2007\u202f", r):
		what, remedy = "a no-break space", "type a plain space instead"
	case unicode.Is(unicode.Zs, r):
		what, remedy = "a special space", "type a plain space instead"
	case unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp):
		what, remedy = "an invisible character", "delete it"
	case unicode.Is(unicode.Pd, r) || r == '−':
		what, remedy = "a dash, "+string(r), "type a plain - or -- instead"
	default:
		return ""
	}
	return fmt.Sprintf("%s, %U: %s", what, r, remedy)
}

// Hint returns the end of a message about text that failed to parse, if it has a Lookalike.
func Hint(text string) string {
	for _, r := range text {
		if found := Lookalike(r); found != "" {
			return " (there is " + found + ")"
		}
	}
	return ""
}

// Unseen describes the first character that cannot be told from a space, or from nothing. It spares those that scripts are written with.
func Unseen(text string) string {
	if at := strings.IndexAny(text, "\u00a0\u2007\u202f\u200b\u2060\ufeff\u00ad"); at >= 0 {
		r, _ := utf8.DecodeRuneInString(text[at:])
		return Lookalike(r)
	}
	return ""
}
