package sigma

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
)

const (
	// How much of each stream's past is shown, for one task and for each of a job's.
	taskTail = 128 << 10
	jobTail  = 4 << 10
	// mostFollowed is how many tasks a job may have for its page to follow them all.
	mostFollowed = 50
	// longestLine is where a line is broken, so that a task that writes no newline cannot use up memory.
	longestLine = 16 << 10
)

// A logLine is one line of the stream that the browser reads.
type logLine struct {
	Index uint32 `json:"index"`
	// Stream is stdout, stderr or notice. The last line's is end, or else error if trying again may help.
	Stream string `json:"stream"`
	Text   string `json:"text"`
}

// serveLogs sends the tail of a log, and follows it.
func (s server) serveLogs(w http.ResponseWriter, r *http.Request) {
	master, _, err := s.connect(r)
	if err != nil {
		refuse(w, err)
		return
	}
	request := &api.LogsRequest{Name: r.PathValue("name"), Previous: r.FormValue("previous") != "", TailBytes: jobTail}
	if request.Follow = !request.Previous; strings.Count(request.Name, "/") == 2 {
		request.TailBytes = taskTail
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	out := lineSplitter{out: json.NewEncoder(w), streams: map[logSource]*openLine{}}
	stream, err := master.Logs(r.Context(), request)
	for err == nil {
		var reply *api.LogsReply
		_ = http.NewResponseController(w).Flush() // If the browser has gone, the call ends too.
		if reply, err = stream.Recv(); err == nil {
			out.take(reply)
		}
	}
	for from := range out.streams {
		out.endLine(from)
	}
	switch {
	case errors.Is(err, io.EOF):
		out.write(logLine{Stream: "end"})
	case httpStatusOf(err) >= http.StatusInternalServerError:
		out.write(logLine{Stream: "error", Text: messageOf(err)})
	default:
		out.write(logLine{Stream: "end", Text: messageOf(err)})
	}
}

type logSource struct {
	index  uint32
	stream api.LogData_Stream
}

// An openLine is what has come of a launch's stream since its last newline.
type openLine struct {
	placement uint64
	restarts  uint32
	text      []byte
}

// A lineSplitter turns pieces of several logs into whole lines.
type lineSplitter struct {
	out     *json.Encoder
	streams map[logSource]*openLine
}

func (s lineSplitter) take(reply *api.LogsReply) {
	cursor, data := reply.GetCursor(), reply.GetLog().GetData()
	from := logSource{cursor.GetIndex(), reply.GetLog().GetStream()}
	if from.stream == api.LogData_NOTICE {
		s.writeText(from, bytes.TrimSpace(data))
		return
	}
	line := s.streams[from]
	if line == nil || line.placement != cursor.PlacementId || line.restarts != cursor.Restarts {
		s.endLine(from)
		line = &openLine{placement: cursor.PlacementId, restarts: cursor.Restarts}
		s.streams[from] = line
		if reply.Log.EndOffset > uint64(len(data)) { // A tail begins in the middle of a line.
			data = data[bytes.IndexByte(data, '\n')+1:]
			s.writeText(logSource{from.index, api.LogData_NOTICE}, []byte("earlier lines are left out: `borgcfg logs` has them"))
		}
	}
	rest := append(line.text, data...)
	for {
		text, after, whole := bytes.Cut(rest, []byte("\n"))
		if len(text) > longestLine {
			text, after = rest[:longestLine], rest[longestLine:]
		} else if !whole {
			break
		}
		s.writeText(from, bytes.TrimSuffix(text, []byte("\r")))
		rest = after
	}
	line.text = bytes.Clone(rest)
}

func (s lineSplitter) endLine(from logSource) {
	if line := s.streams[from]; line != nil && len(line.text) > 0 {
		s.writeText(from, line.text)
	}
}

func (s lineSplitter) writeText(from logSource, text []byte) {
	columns := strings.Split(string(text), "\t")
	for i := range columns {
		columns[i] = cell.Printable(columns[i])
	}
	s.write(logLine{from.index, strings.ToLower(from.stream.String()), strings.Join(columns, "\t")})
}

func (s lineSplitter) write(line logLine) {
	_ = s.out.Encode(line) // Only the browser can have gone.
}
