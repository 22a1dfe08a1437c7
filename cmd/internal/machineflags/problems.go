package machineflags

import (
	"errors"
	"fmt"
)

// Problems gathers what is wrong with a command's flags, so that all of it is told at once.
type Problems []error

// Add does nothing with a nil err.
func (p *Problems) Add(flag string, err error) {
	if err != nil {
		*p = append(*p, fmt.Errorf("--%s: %w", flag, err))
	}
}

// Err returns nil if nothing is wrong.
func (p *Problems) Err() error { return errors.Join(*p...) }

// Parse returns the zero value for a flag that is empty, which leaves its default.
func Parse[T any](problems *Problems, flag, text string, parser func(string) (T, error)) (value T) {
	if text == "" {
		return value
	}
	value, err := parser(text)
	problems.Add(flag, err)
	return value
}

// Checked makes a parser for text that is used as it is.
func Checked(check func(string) error) func(string) (string, error) {
	return func(text string) (string, error) { return text, check(text) }
}
