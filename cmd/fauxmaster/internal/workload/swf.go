package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/cmd/fauxmaster/internal/tracefile"
)

var swfColumns = []string{
	"job", "submit time", "wait", "run time", "processors given", "CPU time", "memory used", "processors asked for", "time asked for",
	"memory asked for", "status", "user", "group", "program", "queue", "partition", "preceding job", "think time",
}

const maxProcessors = 1_000_000

// ReadSWF reads a log in the Standard Workload Format. Each processor is a machine, and each job a gang.
// Jobs that never ran are left out, and one that outran the time it asked for ends there.
func ReadSWF(path string) (*Trace, error) {
	const submitted, ran, given, asked, timeAsked, user = 1, 3, 4, 7, 8, 11
	processor := func() *cell.Resources { return &cell.Resources{CpuMillis: 1000, RamBytes: cell.GiB} }
	trace, users, header, widest := &Trace{}, owners{}, map[string]int{}, 0
	layout := tracefile.Layout{Columns: swfColumns, Comment: func(text string) {
		key, value, _ := strings.Cut(text, ":")
		if number, err := strconv.Atoi(strings.TrimSpace(value)); err == nil && number > 0 {
			header[strings.TrimSpace(key)] = number
		}
	}}
	if err := layout.Read(path, func(row *tracefile.Row) {
		number := func(column int) float64 {
			if strings.HasPrefix(row.Text(column), "-1") { // The format's word for unknown.
				return 0
			}
			return row.Number(column)
		}
		seconds := func(column int) time.Duration { return time.Duration(scaled(number(column), int64(time.Second))) }
		width, run := min(cmp.Or(number(asked), number(given)), maxProcessors), seconds(ran)
		if width == 0 || run == 0 {
			return
		}
		limit := cmp.Or(seconds(timeAsked), run)
		spec, err := newSpec(&cell.JobSpec{
			Kind: cell.JobSpec_BATCH, Owner: users.name(row.Text(user)), Gang: true, Replicas: new(uint32(width)),
			Resources: processor(), TimeLimit: durationpb.New(limit),
		})
		row.Reject(err)
		widest = max(widest, int(width))
		trace.Jobs = append(trace.Jobs, Job{spec, seconds(submitted), slices.Repeat([]time.Duration{min(run, limit)}, int(width))})
	}); err != nil {
		return nil, err
	}
	processors := cmp.Or(header["MaxProcs"], header["MaxNodes"], widest)
	if processors > maxProcessors {
		return nil, fmt.Errorf("%s: %d processors are over the limit of %d", path, processors, maxProcessors)
	}
	trace.Machines = slices.Repeat([]*cell.MachineInfo{{Capacity: processor()}}, processors)
	slices.SortStableFunc(trace.Jobs, func(a, b Job) int { return cmp.Compare(a.Submitted, b.Submitted) })
	return trace, nil
}
