package operate

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/prose"
)

// Drainer is the calls that users and machines have alike.
type Drainer interface {
	Drain(context.Context, *api.DrainRequest, ...grpc.CallOption) (*api.DrainReply, error)
	Undrain(context.Context, *api.UndrainRequest, ...grpc.CallOption) (*api.UndrainReply, error)
	DescribeDrain(context.Context, *api.DescribeDrainRequest, ...grpc.CallOption) (*api.DrainReply, error)
}

const (
	// A drain is asked about often at first, since most are short.
	firstDrainPause, longestDrainPause = 50 * time.Millisecond, time.Second
	// namedTasks is how many tasks of a job a line lists.
	namedTasks = 5
)

// Drain orders machines drained. The deadline may be nil.
func (s *Session) Drain(ctx context.Context, via Drainer, machines []string, deadline *durationpb.Duration) error {
	reply, err := Call(ctx, s, via.Drain, &api.DrainRequest{RequestId: NewRequestID(), Machines: machines, Deadline: deadline})
	for _, drain := range reply.GetDrains() {
		switch due := drain.Deadline.AsTime(); {
		case drain.Left == 0:
			s.Console.Say("%s has no tasks, and takes none.", drain.Machine)
		case time.Until(due) < time.Second/2:
			s.Console.Say("Draining %s, which has %s. The deadline has come, so all are stopped now.", drain.Machine, cell.Count(drain.Left, "task"))
		default:
			s.Console.Say("Draining %s, which has %s. What is left at %s is stopped.", drain.Machine, cell.Count(drain.Left, "task"), console.Moment(due))
		}
	}
	return err
}

// Undrain has machines take tasks again.
func (s *Session) Undrain(ctx context.Context, via Drainer, machines []string) error {
	reply, err := Call(ctx, s, via.Undrain, &api.UndrainRequest{RequestId: NewRequestID(), Machines: machines})
	for _, machine := range reply.GetMachines() {
		s.Console.Say("%s takes tasks again.", machine)
	}
	if err == nil && len(reply.Machines) == 0 {
		s.Console.Say("Nothing changed: %s had not been drained.", strings.Join(machines, ", "))
	}
	return err
}

// FollowDrain returns once the machines are drained, and meanwhile names each thing that blocks them, once.
func (s *Session) FollowDrain(ctx context.Context, via Drainer, machines []string) error {
	defer s.Console.EndProgress()
	told, overdue := map[string]bool{}, map[string]bool{}
	for pause := firstDrainPause; ; pause = min(pause+pause/4, longestDrainPause) {
		reply, err := Call(ctx, s, via.DescribeDrain, &api.DescribeDrainRequest{Machines: machines})
		if status.Code(err) == codes.NotFound {
			return fmt.Errorf("a machine was forgotten before it was drained: %w", err)
		} else if err != nil {
			return err
		}
		var tasks, left int64
		machines = nil
		for _, drain := range reply.Drains {
			switch drain.State {
			case "up":
				return fmt.Errorf("%s has been undrained, and takes tasks again", drain.Machine)
			case "drained":
				s.Console.Say("%s is drained.", drain.Machine)
				continue
			}
			passed := time.Now().After(drain.Deadline.AsTime())
			if was, known := overdue[drain.Machine]; known && !was && passed {
				s.Console.Say("The deadline of %s has come, with %s left to stop.", drain.Machine, cell.Count(drain.Left, "task"))
			}
			overdue[drain.Machine] = passed
			for _, wait := range drain.Waits {
				if key := drain.Machine + " " + wait.Job + " " + wait.Cause; wait.Blocks && !told[key] && (!passed || wait.Cause == "unreachable" || wait.Cause == "restore") {
					told[key] = true
					s.Console.Say("%s waits for %s: %s.", drain.Machine, taskList(wait), wait.Reason)
				}
			}
			machines, tasks, left = append(machines, drain.Machine), tasks+int64(max(drain.Tasks, drain.Left)), left+int64(drain.Left)
		}
		if machines == nil {
			return nil
		}
		s.Console.Progress(fmt.Sprintf("%s: %d of %s left", strings.Join(machines, ", "), left, cell.Count(int(tasks), "task")), tasks-left, tasks)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// taskList writes tasks as in "ann/web/1, 4 and 2 more".
func taskList(wait *api.DrainStatus_Wait) string {
	var indexes []string
	for _, index := range wait.Indexes[:min(len(wait.Indexes), namedTasks)] {
		indexes = append(indexes, fmt.Sprint(index))
	}
	return wait.Job + "/" + prose.Some(indexes, namedTasks, len(wait.Indexes))
}
