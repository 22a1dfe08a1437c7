package plaintext

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"", "a\r\nb\rc\n", "\ufeffé", "caf\xe9", "a\x00", "\xff\xfea\x00", "日本語 👩‍🔬"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		text, err := Read(strings.NewReader(data), 1<<30)
		if bad, ok := errors.AsType[*NotText](err); ok && bad.Line > 0 {
			return
		}
		if err != nil || !utf8.ValidString(text) || strings.ContainsAny(text, "\r\x00") {
			t.Fatalf("got %q, %v", text, err)
		}
		notepad, _ := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))
		if again, err := Read(strings.NewReader(notepad), 1<<30); again != text || err != nil {
			t.Fatalf("%q, saved as UTF-16, reads as %q, %v", text, again, err)
		}
	})
}
