// Package exit turns a program's error into its message and exit status.
package exit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/jobfile"
	"borgcell/cmd/internal/console"
)

// Exit statuses. Scripts depend on them.
const (
	Failed      = 1
	Usage       = 2
	Refused     = 3
	TimedOut    = 4
	Unreachable = 5
	// RunFailed keeps the failures of `borgcfg run` apart from the statuses of its command.
	RunFailed   = 125
	Interrupted = 130
)

type coded struct {
	code int
	err  error
}

func (e *coded) Error() string { return e.err.Error() }
func (e *coded) Unwrap() error { return e.err }

// With gives err an exit status, in place of any that it had. A nil err stays nil.
func With(code int, err error) error {
	if err == nil {
		return nil
	}
	return &coded{code, err}
}

// Errorf makes an error that has an exit status.
func Errorf(code int, format string, args ...any) error {
	return &coded{code, fmt.Errorf(format, args...)}
}

// Silently makes an error that has an exit status and nothing to say.
func Silently(code int) error { return &coded{code, errors.New("")} }

// Code returns the exit status for err.
func Code(err error) int {
	if err == nil {
		return 0
	}
	if explicit, ok := errors.AsType[*coded](err); ok {
		return explicit.code
	}
	if _, ok := errors.AsType[jobfile.Problems](err); ok {
		return Usage
	}
	if errors.Is(err, context.Canceled) {
		return Interrupted
	}
	switch status.Code(err) {
	case codes.InvalidArgument:
		return Usage
	case codes.PermissionDenied, codes.Unauthenticated, codes.ResourceExhausted:
		return Refused
	case codes.DeadlineExceeded:
		return TimedOut
	case codes.Unavailable:
		return Unreachable
	}
	return Failed
}

type statusError interface {
	error
	GRPCStatus() *status.Status
}

// Message returns what err has to tell a user. A master's messages are sentences, which need no gRPC around them.
func Message(err error) string {
	if errors.Is(err, context.Canceled) {
		return ""
	}
	if remote, ok := errors.AsType[statusError](err); ok {
		return strings.Replace(err.Error(), remote.Error(), remote.GRPCStatus().Message(), 1)
	}
	return err.Error()
}

// Report writes err, if there is one, and returns the status to exit with.
func Report(w io.Writer, program string, err error) int {
	if problems, ok := errors.AsType[jobfile.Problems](err); ok {
		for _, problem := range problems { // Each starts with its file and line, where editors look for them.
			fmt.Fprintln(w, console.Escape(problem.String()))
		}
	} else if err != nil && Message(err) != "" {
		for line := range strings.Lines(program + ": " + Message(err)) {
			fmt.Fprintln(w, console.Escape(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  ")))
		}
	}
	return Code(err)
}
