package verbs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"borgcell/cell"
	"borgcell/cell/plaintext"
	"borgcell/cmd/internal/exit"
)

const (
	// terminalLine is where Linux cuts a typed line short, and says nothing.
	terminalLine = 4095
	// pasteGap is longer than that between two lines of one paste.
	pasteGap = 100 * time.Millisecond
)

// readSecret returns the bytes as they are, or an error.
func (a *app) readSecret(ctx context.Context, file string) (_ []byte, err error) {
	source := os.Stdin
	if file != "" && file != "-" {
		if source, err = os.Open(file); err != nil {
			return nil, exit.With(exit.Usage, err)
		}
		defer source.Close()
	}
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(source, cell.MaxSecretSize+1)) }
	if modes, err := term.GetState(int(source.Fd())); err == nil {
		fmt.Fprint(a.console.Err, "Value: ")
		defer fmt.Fprintln(a.console.Err)
		defer term.Restore(int(source.Fd()), modes) //nolint:errcheck // After Ctrl-C nothing else turns the echo back on.
		read = func() ([]byte, error) { return readTyped(source) }
	}
	return interruptible(ctx, func() ([]byte, error) {
		value, err := read()
		if size := int64(len(value)); err == nil && size == 0 {
			err = errors.New("the value is empty, and nothing was stored")
		} else if size > cell.MaxSecretSize {
			err = fmt.Errorf("the value is over the limit of %s, and nothing was stored", cell.FormatSize(cell.MaxSecretSize))
		}
		return value, exit.With(exit.Usage, err)
	})
}

// readTyped refuses a paste of which only a part would be stored. It takes the rest too, or the shell would run that.
func readTyped(terminal *os.File) ([]byte, error) {
	lines, failed := make(chan []byte), make(chan error, 1)
	go func() {
		for {
			line, err := term.ReadPassword(int(terminal.Fd()))
			if err != nil {
				failed <- err
				return
			}
			lines <- line
		}
	}()
	var value []byte
	select {
	case value = <-lines:
	case err := <-failed:
		return nil, err
	}
	for whole := len(value) < terminalLine; ; {
		select {
		case more := <-lines:
			whole = whole && len(more) == 0
		case <-time.After(pasteGap):
			if !whole {
				return nil, errors.New("a terminal takes only one short line, and nothing was stored: give the value with --file")
			}
			return value, nil
		}
	}
}

// editorsMark names what an editor or a clipboard has probably added to a secret, or returns "".
func editorsMark(value []byte) string {
	switch text := bytes.TrimRight(value, "\r\n"); {
	case bytes.HasPrefix(value, []byte("\xef\xbb\xbf")):
		return "starts with a byte-order mark"
	case bytes.HasPrefix(value, []byte("\xff\xfe")) || bytes.HasPrefix(value, []byte("\xfe\xff")):
		return "looks like UTF-16"
	case !utf8.Valid(value):
		return ""
	case bytes.Contains(value, []byte("\r\n")):
		return "has Windows line ends"
	case plaintext.Unseen(string(value)) != "":
		return "has a no-break space or an invisible character"
	case len(bytes.TrimSpace(text)) < len(text):
		return "starts or ends with a space"
	}
	return ""
}
