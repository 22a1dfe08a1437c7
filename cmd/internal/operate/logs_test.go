package operate

import (
	"io"
	"testing"
	"testing/synctest"

	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
)

func piece(index, restarts uint32, stream api.LogData_Stream, text string) step[api.LogsReply] {
	return step[api.LogsReply]{reply: &api.LogsReply{
		Cursor: &api.LogCursor{Index: index, PlacementId: 1 + uint64(index), Restarts: restarts, StdoutOffset: uint64(len(text))},
		Log:    &api.LogData{Stream: stream, Data: []byte(text)},
	}}
}

func withLogs(pieces ...step[api.LogsReply]) *fakeMaster {
	return &fakeMaster{job: job("batch", ""), logs: script[api.LogsReply]{append(pieces, step[api.LogsReply]{err: io.EOF})}}
}

func (r *rig) expectOutput(t *testing.T, want string) {
	t.Helper()
	if r.stdout.String() != want {
		t.Errorf("got %q, want %q", r.stdout.String(), want)
	}
}

func TestOneTasksLogIsRaw(t *testing.T) {
	r := newRig(withLogs(piece(0, 0, api.LogData_STDOUT, "\x1b\xff\r\nhalf"), piece(0, 0, api.LogData_STDERR, "oops")))
	r.expect(t, r.Logs(t.Context(), LogOptions{Name: "a/0"}), 0, "oops")
	r.expectOutput(t, "\x1b\xff\r\nhalf")
}

func TestSeveralTasksLogsComeInWholeLines(t *testing.T) {
	r := newRig(withLogs(
		piece(0, 0, api.LogData_STDOUT, "a"), piece(1, 0, api.LogData_STDOUT, "b\n\nc"), piece(0, 0, api.LogData_STDERR, "oops\n"),
		piece(0, 0, api.LogData_STDOUT, "a\ncut"), piece(0, 1, api.LogData_STDOUT, "again\n"),
	))
	r.expect(t, r.Logs(t.Context(), LogOptions{Name: "a"}), 0, "[0] oops\n")
	r.expectOutput(t, "[1] b\n[1] \n[0] aa\n[0] cut\n[0] again\n[1] c\n")
}

func TestLogsAsJSON(t *testing.T) {
	r := newRig(withLogs(piece(1, 0, api.LogData_STDERR, "a\"\n")))
	r.expect(t, r.Logs(t.Context(), LogOptions{Name: "a/1", JSON: true}), 0)
	r.expectOutput(t, `{"task":"ann/a/1","stream":"stderr","text":"a\""}`+"\n")
}

func TestLogsResumeInTheMiddleOfALine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := piece(0, 0, api.LogData_STDOUT, "one\ntw")
		master := withLogs(first, step[api.LogsReply]{err: errOutage}, piece(0, 0, api.LogData_STDOUT, "o\n"))
		r := newRig(master)
		r.expect(t, r.Logs(t.Context(), LogOptions{Name: "a", Follow: true}), 0, "Lost the cell")
		r.expectOutput(t, "[0] one\n[0] two\n")
		if after := master.logRequests[1].After; len(after) != 1 || !proto.Equal(after[0], first.reply.Cursor) {
			t.Errorf("resumed after %v", after)
		}
	})
}

func TestAnUnreadableLogFailsAfterTheOthers(t *testing.T) {
	gone := piece(0, 0, api.LogData_NOTICE, "gone \x1b\n")
	gone.reply.Unreadable = true
	r := newRig(withLogs(gone, piece(1, 0, api.LogData_STDOUT, "b\n")))
	r.expect(t, r.Logs(t.Context(), LogOptions{Name: "a"}), 1, `(ann/a/0: gone \x1b)`)
	r.expectOutput(t, "[1] b\n")
}
