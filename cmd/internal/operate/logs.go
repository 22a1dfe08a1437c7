package operate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/exit"
)

// A line longer than this is broken, so that a task that writes no newline cannot use up memory.
const longestLine = 1 << 20

// LogOptions says which logs to read, and how to write them.
type LogOptions struct {
	// Name is that of a job or a task.
	Name             string
	Follow, Previous bool
	// Sidecar and Check ask for other output than that of the task's command.
	Sidecar string
	Check   bool
	// JSON writes one object for each line, all to standard output.
	JSON bool
}

// Logs writes the output of a task as it is, or of several in whole lines that start with their index.
func (s *Session) Logs(ctx context.Context, options LogOptions) error {
	name, err := cell.ParseName(options.Name, "")
	if err != nil {
		return exit.With(exit.Usage, err)
	}
	job, err := s.Job(ctx, strings.TrimPrefix(name.JobName(), "/"))
	if err != nil {
		return err
	}
	if job.Cron != nil {
		return s.logsOfLatestRun(ctx, job, name, options)
	}
	log := s.newLogReader(options, job.Name)
	switch {
	case options.JSON:
		log.format = jsonLines(job.Name)
	case !name.IsTask && job.Replicas != 1:
		log.format = prefixed("")
	}
	return log.readAll(ctx)
}

// FollowOutput writes the output of a job of one task, given by full name, until it has finished.
func (s *Session) FollowOutput(ctx context.Context, job string) error {
	return s.newLogReader(LogOptions{Name: job, Follow: true}, job).readAll(ctx)
}

// An origin is one stream of one task.
type origin struct {
	index  uint32
	stream api.LogData_Stream
}

// A lineFormat appends one line of a log, given without its newline.
type lineFormat func(out []byte, from origin, line []byte) []byte

func prefixed(prefix string) lineFormat {
	return func(out []byte, from origin, line []byte) []byte {
		out = strconv.AppendUint(append(append(out, '['), prefix...), uint64(from.index), 10)
		return append(append(append(out, "] "...), line...), '\n')
	}
}

func jsonLines(job string) lineFormat {
	return func(out []byte, from origin, line []byte) []byte {
		object, _ := json.Marshal(struct { // Strings always marshal.
			Task   string `json:"task"`
			Stream string `json:"stream"`
			Text   string `json:"text"`
		}{cell.TaskName(job, from.index), strings.ToLower(from.stream.String()), string(line)})
		return append(append(out, object...), '\n')
	}
}

type logReader struct {
	*Session
	options LogOptions
	job     string
	// format is nil for raw output.
	format lineFormat
	// cursors say what has been received, so that a new stream neither loses nor repeats any of it.
	cursors    map[uint32]*api.LogCursor
	partial    map[origin][]byte
	unreadable map[uint32]bool
	buffer     []byte
}

func (s *Session) newLogReader(options LogOptions, job string) *logReader {
	return &logReader{
		Session: s, options: options, job: job,
		cursors: map[uint32]*api.LogCursor{}, partial: map[origin][]byte{}, unreadable: map[uint32]bool{},
	}
}

func (l *logReader) readAll(ctx context.Context) error {
	if err := cmp.Or(l.read(ctx), l.flush()); err != nil {
		return err
	}
	if len(l.unreadable) > 0 {
		return errors.New("could not read the log of " + cell.Count(len(l.unreadable), "task"))
	}
	return nil
}

// read goes on from wherever the last call ended.
func (l *logReader) read(ctx context.Context) error {
	return l.persist(ctx, func() error {
		return receive(ctx, l.Session, l.Master.Logs, &api.LogsRequest{
			Name: l.options.Name, Follow: l.options.Follow, Previous: l.options.Previous, Sidecar: l.options.Sidecar, Check: l.options.Check,
			After: slices.Collect(maps.Values(l.cursors)),
		}, l.take)
	})
}

func (l *logReader) take(reply *api.LogsReply) error {
	cursor := reply.GetCursor()
	if cursor == nil && reply.GetLog().GetStream() == api.LogData_NOTICE { // It is about the whole job.
		l.Console.Say("(%s)", bytes.TrimSpace(reply.Log.Data))
		return nil
	}
	from := origin{cursor.GetIndex(), reply.GetLog().GetStream()}
	if last := l.cursors[from.index]; last.GetPlacementId() != cursor.GetPlacementId() || last.GetRestarts() != cursor.GetRestarts() {
		// A new launch does not finish the last one's line.
		if err := cmp.Or(l.endLine(origin{from.index, api.LogData_STDOUT}), l.endLine(origin{from.index, api.LogData_STDERR})); err != nil {
			return err
		}
	}
	if cursor.GetPlacementId() != 0 {
		l.cursors[from.index] = cursor
	}
	if reply.Unreadable {
		l.unreadable[from.index] = true
	}
	data := reply.GetLog().GetData()
	switch {
	case from.stream == api.LogData_NOTICE && l.options.JSON:
		return l.write(from, l.format(nil, from, bytes.TrimSpace(data)))
	case from.stream == api.LogData_NOTICE:
		notice := string(bytes.TrimSpace(data))
		if task := cell.TaskName(l.job, from.index); !strings.Contains(notice, task) {
			notice = task + ": " + notice
		}
		l.Console.Say("(%s)", notice)
		return nil
	case l.format == nil:
		return l.write(from, data)
	}
	rest, out := append(l.partial[from], data...), l.buffer[:0]
	for {
		line, after, whole := bytes.Cut(rest, []byte("\n"))
		if !whole && len(line) < longestLine {
			break
		}
		out, rest = l.format(out, from, line), after
	}
	if l.buffer = out; len(rest) > 0 {
		l.partial[from] = rest
	} else {
		delete(l.partial, from)
	}
	return l.write(from, out)
}

func (l *logReader) write(from origin, data []byte) error {
	to := l.Console.Out
	if from.stream == api.LogData_STDERR && !l.options.JSON {
		to = l.Console.Err
	}
	if len(data) == 0 {
		return nil
	}
	_, err := to.Write(data)
	return err
}

func (l *logReader) endLine(from origin) error {
	line, ok := l.partial[from]
	if !ok {
		return nil
	}
	delete(l.partial, from)
	return l.write(from, l.format(nil, from, line))
}

// flush writes the lines that never got their newline.
func (l *logReader) flush() error {
	byTask := func(a, b origin) int { return cmp.Or(cmp.Compare(a.index, b.index), cmp.Compare(a.stream, b.stream)) }
	for _, from := range slices.SortedFunc(maps.Keys(l.partial), byTask) {
		if err := l.endLine(from); err != nil {
			return err
		}
	}
	return nil
}
