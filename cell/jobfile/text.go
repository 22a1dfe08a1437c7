package jobfile

import (
	"errors"
	"io/fs"
	"strings"

	"borgcell/cell/plaintext"
)

func unreadable(name string, err error) Problem {
	if bad, ok := errors.AsType[*plaintext.NotText](err); ok {
		return Problem{Place: Place{File: name, Line: bad.Line}, Message: bad.Reason}
	}
	return Problem{Place: Place{File: name}, Message: "cannot read the file: " + cause(err).Error()}
}

// cause strips the operation and path from an error whose message will name the file itself.
func cause(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}

// lineOf returns the line of text with that number, from 1.
func lineOf(text string, number int) string {
	for line := range strings.Lines(text) {
		if number--; number == 0 {
			return line
		}
	}
	return ""
}
