package jobfile

import (
	"strings"
	"testing"
)

func TestPastedCharactersInStringsAreKeptAndNamed(t *testing.T) {
	inFolder(t, map[string]string{"spaces.txt": "a\n \nb \n", "joined.txt": "a\n\ufeffb\n"})
	for fields, want := range map[string]string{
		"command = 'ls\u00a0-l'":                                "a.borg:1: job a: warning: command has a no-break space, U+00A0",
		"command = 'grep “a b” f'":                              "a.borg:1: job a: warning: command has a curly quote",
		"command = ['ls',\n'–all']":                             "a.borg:2: job a: warning: command has a dash",
		"command = 'x', env = {'A': 'b\u200b'}":                 "a.borg:1: job a: warning: env has an invisible character, U+200B",
		"command = 'x', constraints = ['a == \"\u00a0b\"']":     "a.borg:1: job a: warning: constraints has a no-break space",
		"command = 'x', env = {'a.b': 'c', 'A_1': 'c'}":         `a.borg:1: job a: warning: sh may drop the variable "a.b"`,
		"command = ['x'], env = {'a.b': 'c'}":                   "",
		"command = 'x', for_each = 'spaces.txt'":                "spaces.txt:3: warning: BORG_LINE will have space at its start or end",
		"command = 'x', for_each = 'joined.txt'":                "joined.txt:2: warning: BORG_LINE will have an invisible character, U+FEFF",
		"command = 'echo \"he said “yes” —twice\" — l’été 日本語'": "",
		"command = 'echo می\u200cخواهم 👩\u200d🔬'":               "",
	} {
		var got []string
		options := Options{CheckCEL: checkCEL, Warn: func(warning Problem) { got = append(got, warning.String()) }}
		if _, err := Read("a.borg", strings.NewReader("batch(name = 'a', "+fields+")"), options); err != nil {
			t.Fatal(err)
		}
		if len(got) != min(len(want), 1) || !strings.HasPrefix(strings.Join(got, ""), want) {
			t.Errorf("%s: got %q, want %q", fields, got, want)
		}
	}
}
