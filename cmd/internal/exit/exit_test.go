package exit

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/jobfile"
)

func TestEachErrorHasItsStatusAndMessage(t *testing.T) {
	for _, c := range []struct {
		err  error
		code int
		text string
	}{
		{nil, 0, ""},
		{errors.New("one\ntwo \x1b[2J"), 1, "p: one\ntwo \\x1b[2J\n"},
		{status.Error(codes.NotFound, "no job"), 1, "p: no job\n"},
		{fmt.Errorf("packing: %w", status.Error(codes.InvalidArgument, "bad")), 2, "p: packing: bad\n"},
		{jobfile.Problems{{Place: jobfile.Place{File: "a", Line: 3}, Message: "x\ny"}}, 2, "a:3: x\\ny\n"},
		{status.Error(codes.PermissionDenied, "no"), 3, "p: no\n"},
		{status.Error(codes.Unauthenticated, "no"), 3, "p: no\n"},
		{status.Error(codes.ResourceExhausted, "no"), 3, "p: no\n"},
		{status.Error(codes.Unavailable, "gone"), 5, "p: gone\n"},
		{With(RunFailed, status.Error(codes.Unavailable, "gone")), 125, "p: gone\n"},
		{Silently(7), 7, ""},
		{context.Canceled, 130, ""},
	} {
		var text strings.Builder
		if code := Report(&text, "p", c.err); code != c.code || text.String() != c.text {
			t.Errorf("%v gives %d and %q, want %d and %q", c.err, code, text.String(), c.code, c.text)
		}
	}
}
