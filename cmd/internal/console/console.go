// Package console shares a terminal between data, messages, questions and a live progress line.
package console

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"borgcell/cell"
)

const redrawInterval = 50 * time.Millisecond

// Without a terminal, progress is told after the first wait, and then ever more rarely.
const (
	firstPlainWait   = 2 * time.Second
	longestPlainWait = time.Minute
)

// Console is safe for concurrent use.
type Console struct {
	// Out is for data and Err for everything else. Both pass bytes on as they are.
	Out, Err io.Writer

	stderr io.Writer
	// answers is nil if nobody can be asked.
	answers io.Reader
	// columns is nil if standard error is not a terminal.
	columns func() int

	mu sync.Mutex
	// drawn is the width of the progress line on the screen.
	drawn   int
	drawnAt time.Time
	// midLine says that the cursor follows an unfinished line, which progress must not overwrite.
	midLine   bool
	lastPlain string
	nextPlain time.Time
	plainWait time.Duration
}

// New returns a console that is not a terminal.
func New(stdout, stderr io.Writer) *Console {
	c := &Console{stderr: stderr}
	c.Out, c.Err = &stream{console: c, to: stdout}, &stream{console: c, to: stderr, onScreen: true}
	return c
}

// Standard returns the process's console.
func Standard() *Console {
	c := New(os.Stdout, os.Stderr)
	c.Out = os.Stdout // Outside the lock, so that a pipe that is full holds up no message.
	if !IsTerminal(os.Stderr) {
		return c
	}
	if IsTerminal(os.Stdout) {
		c.Out = &stream{console: c, to: os.Stdout, onScreen: true}
	}
	if IsTerminal(os.Stdin) {
		c.answers = os.Stdin
	}
	if os.Getenv("TERM") != "dumb" {
		c.columns = func() int {
			if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 0 {
				return width
			}
			return 80
		}
	}
	return c
}

// IsTerminal reports whether a file is one.
func IsTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

type stream struct {
	console  *Console
	to       io.Writer
	onScreen bool
}

func (s *stream) Write(data []byte) (int, error) {
	c := s.console
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.onScreen && len(data) > 0 {
		c.erase()
		c.midLine = data[len(data)-1] != '\n'
	}
	return s.to.Write(data)
}

// erase uses no escape sequence, so that it works on every terminal.
func (c *Console) erase() {
	if c.drawn > 0 {
		fmt.Fprintf(c.stderr, "\r%*s\r", c.drawn, "")
		c.drawn = 0
	}
}

// Say writes one line of escaped text to standard error.
func (c *Console) Say(format string, args ...any) {
	fmt.Fprintln(c.Err, Escape(fmt.Sprintf(format, args...)))
}

// Progress shows how far some work has come. Call it often: a terminal shows
// the latest, and anything else gets a line now and then.
func (c *Console) Progress(text string, done, total int64) {
	text = Escape(text)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.midLine:
	case c.columns != nil && c.drawn > 0 && time.Since(c.drawnAt) < redrawInterval:
	case c.columns != nil:
		line := []rune(bar(done, total) + text)
		line = line[:min(len(line), c.columns()-1)]
		fmt.Fprintf(c.stderr, "\r%-*s", min(c.drawn, c.columns()-1), string(line))
		c.drawn, c.drawnAt = len(line), time.Now()
	case c.nextPlain.IsZero():
		c.plainWait = firstPlainWait
		c.nextPlain = time.Now().Add(c.plainWait)
	case time.Now().After(c.nextPlain) && text != c.lastPlain:
		fmt.Fprintln(c.stderr, text)
		c.plainWait = min(2*c.plainWait, longestPlainWait)
		c.lastPlain, c.nextPlain = text, time.Now().Add(c.plainWait)
	}
}

func bar(done, total int64) string {
	const width = 20
	if total <= 0 {
		return ""
	}
	return fmt.Sprintf("[%-*s] ", width, strings.Repeat("=", int(width*min(done, total)/total)))
}

// EndProgress removes the progress line.
func (c *Console) EndProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.erase()
	c.lastPlain, c.nextPlain = "", time.Time{}
}

// CanAsk reports whether there is a person to answer Confirm.
func (c *Console) CanAsk() bool { return c.answers != nil }

// Confirm asks a question to which anything but yes means no.
func (c *Console) Confirm(ctx context.Context, question string) (bool, error) {
	fmt.Fprint(c.Err, Escape(question)+" [y/N] ")
	answered := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(c.answers).ReadString('\n') // The end of input is a no.
		answered <- answer
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(c.Err)
		return false, context.Cause(ctx)
	case answer := <-answered:
		c.mu.Lock()
		c.midLine = false // The terminal echoed the end of the line.
		c.mu.Unlock()
		answer = strings.ToLower(strings.TrimSpace(answer))
		return answer == "y" || answer == "yes", nil
	}
}

// Escape makes text safe to show on one line of a terminal.
func Escape(text string) string { return cell.Printable(text) }
