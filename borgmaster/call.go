package borgmaster

import (
	"cmp"
	"context"
	"path"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/state"
)

// read shows the cell to look, no older than any write that was acknowledged before the call.
func (c call) read(ctx context.Context, look func(*state.Cell) error) (head *state.Commit, err error) {
	if c.term != nil { // The guard has seen to the others.
		if err := c.barrier(ctx); err != nil {
			return nil, err
		}
	}
	head = c.view.Read(func(view *state.Cell) { err = look(view) })
	return head, err
}

// do is the committer's, and only for methods that the leader serves.
func (c call) do(ctx context.Context, actor string, run func(*state.Tx) error) error {
	return c.term.do(ctx, actor, run)
}

// write runs a user's command, which fills in reply, at most once for a request id.
func (c call) write(ctx context.Context, requestID string, reply proto.Message, command func(*state.Tx) error) error {
	var refusal error
	method, _ := grpc.Method(ctx)
	err := c.do(ctx, c.who.Name, func(tx *state.Tx) error {
		if err := c.allowed(tx.Cell); err != nil { // A revocation may be in this very batch.
			return err
		}
		refusal = tx.Once(requestID, reply, func() error { return tx.Audited(path.Base(method), command) })
		return nil
	})
	return cmp.Or(err, refusal)
}

// parseName reads the name of a job or a task, whose owner defaults to the caller.
func (c call) parseName(text string) (cell.Name, error) {
	name, err := cell.ParseName(text, c.who.Owner())
	if err != nil {
		return name, status.Error(codes.InvalidArgument, err.Error())
	}
	return name, nil
}

// jobNames returns full names, and refuses that of a task.
func (c call) jobNames(texts ...string) ([]string, error) {
	var jobs []string
	for _, text := range texts {
		name, err := c.parseName(text)
		if err != nil {
			return nil, err
		}
		if name.IsTask {
			return nil, status.Errorf(codes.InvalidArgument, "%s is a task: name its job, %s", text, name.JobName())
		}
		jobs = append(jobs, name.JobName())
	}
	return jobs, nil
}

// list sends, in pages, what gather finds in the cell.
func list[T any](ctx context.Context, gather func(*state.Cell) ([]T, error), send func([]T) error) error {
	var items []T
	_, err := callOf(ctx).read(ctx, func(view *state.Cell) (err error) {
		items, err = gather(view)
		return err
	})
	if err != nil {
		return err
	}
	return sendPages(items, send)
}

// describeInTurns holds the view for a few names at a time, so that a large cell's list does not hold up commits. It leaves out nil, for what has gone since.
func describeInTurns[Status any](view *state.View, names []string, describe func(*state.Cell, string) *Status) (statuses []*Status) {
	slices.Sort(names)
	for some := range slices.Chunk(names, 64) {
		view.Read(func(c *state.Cell) {
			for _, name := range some {
				if status := describe(c, name); status != nil {
					statuses = append(statuses, status)
				}
			}
		})
	}
	return statuses
}

// named describes all the items, or if wanted is not empty the one of that name.
func named[T, Status any](kind, wanted string, items []T, nameOf func(T) string, describe func(T) Status) ([]Status, error) {
	var found []Status
	for _, item := range items {
		if wanted == "" || wanted == nameOf(item) {
			found = append(found, describe(item))
		}
	}
	if wanted != "" && found == nil {
		return nil, status.Errorf(codes.NotFound, "there is no %s %q", kind, wanted)
	}
	return found, nil
}

const pageSize = 1000

// sendPages sends a list as a stream, so that none outgrows a message.
func sendPages[T any](items []T, send func([]T) error) error {
	for page := range slices.Chunk(items, pageSize) {
		if err := send(page); err != nil {
			return err
		}
	}
	return nil
}
