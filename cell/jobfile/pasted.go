package jobfile

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"borgcell/cell"
	"borgcell/cell/plaintext"
)

// What follows finds text that is valid, and is passed on as it is, but was probably changed on its way through a clipboard.

var (
	pastedFlag  = regexp.MustCompile(`(?:^|\s)([‐‑–—−])-?[A-Za-z]`)
	pastedQuote = regexp.MustCompile(`(?:^|[\s=])([“‘„])`)
	// plainlyQuoted is what a shell takes as text, in which any typography is at home.
	plainlyQuoted = regexp.MustCompile(`"[^"]*"|'[^']*'|(?m:^\s*#.*)`)
)

func lookalikeAt(pattern *regexp.Regexp, text string) string {
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return ""
	}
	r, _ := utf8.DecodeRuneInString(match[1])
	return plaintext.Lookalike(r)
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

func (b *builder) warn(warning Problem) {
	if b.options.Warn != nil && !b.warned[warning.Place] {
		b.warned[warning.Place] = true
		b.options.Warn(warning)
	}
}

func (b *builder) warnOfPasting(job *draft) {
	note := func(field, element, found string) {
		if found != "" {
			b.warn(Problem{Place: job.locate(field, element), Job: job.spec.Name, Message: "warning: " + field + " has " + found + ", unless it is meant"})
		}
	}
	if script := job.spec.Shell; !isASCII(script) {
		bare := plainlyQuoted.ReplaceAllString(script, "")
		note("command", "", cmp.Or(plaintext.Unseen(script), lookalikeAt(pastedQuote, bare), lookalikeAt(pastedFlag, bare)))
	}
	for _, word := range job.spec.Argv {
		if !isASCII(word) {
			note("command", word, cmp.Or(plaintext.Unseen(word), lookalikeAt(pastedFlag, word)))
		}
	}
	noteValues := func(field string, values map[string]string) {
		for _, key := range sortedKeys(values) {
			note(field, key, plaintext.Unseen(values[key]))
		}
	}
	noteValues("env", job.spec.Env)
	noteValues("labels", job.spec.Labels)
	for _, expr := range job.spec.Constraints {
		note("constraints", expr, plaintext.Unseen(expr))
	}
	for _, expr := range sortedKeys(job.spec.Prefer) {
		note("prefer", expr, plaintext.Unseen(expr))
	}
}

var shellName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// warnOfDroppedVariables tells of those that dash, which is Debian's sh, leaves out of its programs' environment.
func (b *builder) warnOfDroppedVariables(job *draft) {
	if job.spec.Shell == "" {
		return
	}
	for _, name := range sortedKeys(job.spec.Env) {
		if !shellName.MatchString(name) {
			message := fmt.Sprintf("warning: sh may drop the variable %q, whose name it cannot spell: write command as a list", name)
			b.warn(Problem{Place: job.locate("env", name), Job: job.spec.Name, Message: message})
		}
	}
}

// warnOfPastedLines tells of the first line of a for_each file that holds more than can be seen.
func (b *builder) warnOfPastedLines(path, text string) {
	number := 0
	for line := range strings.SplitSeq(text, "\n") {
		number++
		found, trimmed := plaintext.Unseen(line), strings.TrimSpace(line)
		if found == "" && trimmed != line {
			found = "space at its start or end: delete that"
		}
		if found != "" && trimmed != "" {
			b.warn(Problem{Place: Place{File: path, Line: number}, Message: "warning: " + cell.LineVariable + " will have " + found + ", unless it is meant"})
			return
		}
	}
}
