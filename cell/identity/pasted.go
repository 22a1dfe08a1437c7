package identity

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"borgcell/cell/plaintext"
)

const (
	// maxFileSize bounds a file that holds a token or credentials.
	maxFileSize = 1 << 20
	// maxPieces is into how many lines a token may have been wrapped.
	maxPieces = 64
)

// ReadToken reads the argument of a command: a token, @ and the file that holds one, or - for stdin.
func ReadToken(argument string, stdin io.Reader) (Token, error) {
	text, err := argument, error(nil)
	if path, isFile := strings.CutPrefix(argument, "@"); isFile {
		text, err = plaintext.ReadFile(path, maxFileSize)
	} else if argument == "-" {
		text, err = plaintext.Read(stdin, maxFileSize)
	}
	if err != nil {
		return Token{}, fmt.Errorf("cannot read the token: %w", err)
	}
	return ParseToken(text)
}

// ParseToken finds the token in what was copied with it: quotes, line breaks, or the whole command that was printed.
func ParseToken(text string) (Token, error) {
	pieces := strings.FieldsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
	})
	joined := strings.Join(pieces, "")
	start := strings.Index(joined, tokenPrefix)
	if start < 0 {
		return Token{}, errors.New("that is not a token: a token starts with " + tokenPrefix)
	}
	end, tried := 0, 0
	for _, piece := range pieces { // The checksum tells where it ends.
		if end += len(piece); end <= start+len(tokenPrefix) {
			continue
		}
		if token, ok := decodeToken(joined[start+len(tokenPrefix) : end]); ok {
			if strings.Contains(strings.ReplaceAll(joined[end:], joined[start:end], ""), tokenPrefix) {
				return Token{}, errors.New("there is more than one token: keep only the one to use")
			}
			return token, nil
		}
		if tried++; tried == maxPieces {
			break
		}
	}
	// Editors make a dash of the hyphens that a token may have.
	dashes := strings.Map(func(r rune) rune {
		if strings.ContainsRune("‐‑–—−", r) {
			return r
		}
		return -1
	}, text)
	return Token{}, errors.New("the token is incomplete or mistyped: copy it again" + plaintext.Hint(dashes))
}
