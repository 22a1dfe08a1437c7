package console

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEscapedTextCannotActOnATerminal(t *testing.T) {
	for text, want := range map[string]string{
		`été 検索 "a\b"`:     `été 検索 "a\b"`,
		"a\x1b[2J\r\n\tb":  `a\x1b[2J\r\n\tb`,
		"\u009b\u202e\xff": `\u009b\u202e\xff`,
	} {
		if got := Escape(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTheLiveLineMakesWayForOtherOutput(t *testing.T) {
	var screen strings.Builder
	c := New(&screen, &screen)
	c.columns = func() int { return 6 }
	c.Progress("too long", 0, 0)
	c.drawnAt = time.Time{}
	c.Progress("ab", 0, 0)
	fmt.Fprint(c.Err, "half")
	c.Progress("not over half a line", 0, 0)
	c.Say(" done")
	c.Progress("x", 0, 0)
	c.EndProgress()
	if want := "\rtoo l\rab   \r  \rhalf done\n\rx\r \r"; screen.String() != want {
		t.Errorf("got %q, want %q", screen.String(), want)
	}
}

func TestProgressIsSparseWithoutATerminal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		c := New(&log, &log)
		for second := range 100 {
			c.Progress(fmt.Sprint(second), 0, 0)
			time.Sleep(time.Second)
		}
		if want := "3\n8\n17\n34\n67\n"; log.String() != want {
			t.Errorf("got %q, want %q", log.String(), want)
		}
	})
}

func TestOnlyYesConfirms(t *testing.T) {
	for answer, want := range map[string]bool{"y\n": true, " YES\r\n": true, "\n": false, "": false, "yesterday\n": false} {
		c := New(new(strings.Builder), new(strings.Builder))
		c.answers = strings.NewReader(answer)
		if got, err := c.Confirm(t.Context(), "Sure?"); got != want || err != nil {
			t.Errorf("%q gives %v, %v", answer, got, err)
		}
	}
}
