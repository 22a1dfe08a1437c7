package identity

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

var pastedToken = Token{Masters: []string{"10.0.0.1:7700", "b.example:7700"}, CAHash: [32]byte{1: 0x0f, 2: 0xbe}, Secret: [16]byte{9}, Incarnation: 300}

func asUTF16(text string) string {
	saved, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	return saved
}

func TestATokenIsFoundInWhatWasCopiedWithIt(t *testing.T) {
	word := pastedToken.String()
	for _, text := range []string{
		"“" + word + "”.", "`" + word + "`", "\u200b" + word + "\u00a0", asUTF16(word + "\n"), "BORG_JOIN='" + word + "'\r\n",
		"> " + word[:3] + "\n> " + word[3:50] + "\n> " + word[50:], word[:40] + " \\\n  " + word[40:], word[:40] + "\u00ad" + word[40:],
		"$ borglet serve --join " + word + " --name a", word + "\nRun:\n  borgcfg login " + word,
	} {
		if got, err := ReadToken("-", strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, pastedToken) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		word[:len(word)-1]:                  "incomplete",
		strings.Replace(word, "--", "—", 1): "a dash",
		word + "\n" + Token{}.String():      "more than one token",
		"borglet serve --join":              "not a token",
		strings.Repeat("x", maxFileSize+1):  "over the limit of 1MiB",
	} {
		if _, err := ReadToken("-", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200q: got %v, want %q", text, err, want)
		}
	}
}

func TestCredentialsSurviveAnEditor(t *testing.T) {
	want, path := &Credentials{Cell: "a", Masters: []string{"b:1"}, Key: "c\n"}, filepath.Join(t.TempDir(), "Zoë's config.json")
	clean := string(want.JSON())
	for text, complaint := range map[string]string{
		"\ufeff" + clean: "", asUTF16(clean): "",
		strings.ReplaceAll(clean, "  ", "\u00a0 "): "a no-break space",
		pastedToken.String():                       "give that to `borgcfg login`",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := LoadCredentials(path)
		if complaint == "" && !reflect.DeepEqual(got, want) || complaint != "" && (err == nil || !strings.Contains(err.Error(), complaint)) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(pastedToken.String(), uint8(20))
	f.Add("borg1_", uint8(0))
	f.Fuzz(func(t *testing.T, text string, wrapAt uint8) {
		found, err := ParseToken(text)
		if err != nil { // Hardly any has a checksum, so it is made the contents of one too.
			found = Token{Masters: strings.Split(text, ","), Incarnation: uint64(wrapAt) << wrapAt}
		}
		word := found.String()
		at := int(wrapAt) % len(word)
		if again, err := ParseToken("login \"" + word[:at] + "\r\n" + word[at:] + "\" --yes"); err != nil || !reflect.DeepEqual(again, found) {
			t.Fatalf("%v reads back as %v, %v", found, again, err)
		}
	})
}
