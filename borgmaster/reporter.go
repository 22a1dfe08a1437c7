package borgmaster

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/link"
	"borgcell/cell/api"
	"borgcell/state"
)

const (
	// reportSize ends a batch, counting machines and their tasks.
	reportSize    = batchRecords / 2
	reportTimeout = 5 * time.Second
)

// reporter takes what a shard's links hear to the leader, many machines at a time, and tries until it gets there.
type reporter struct {
	replica *replica
	waiting chan *report
}

type report struct {
	differences *api.Differences
	outcome     chan error
}

func newReporter(r *replica) *reporter { return &reporter{replica: r, waiting: make(chan *report)} }

func (p *reporter) commit(ctx context.Context, differences *api.Differences) error {
	report := &report{differences, make(chan error, 1)}
	select {
	case p.waiting <- report:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-report.outcome:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *reporter) run(ctx context.Context) error {
	for {
		batch, request := p.gather(ctx)
		reply, err := p.send(ctx, request)
		for ; err != nil; reply, err = p.send(ctx, request) {
			if !pause(ctx, 2*retryPause) {
				return ctx.Err()
			}
		}
		if err := p.replica.view.Await(ctx, reply.Sequence); err != nil {
			return err
		}
		for i, report := range batch {
			if refusal, refused := reply.Refusals[uint32(i)]; refused {
				report.outcome <- errors.New(refusal)
			}
			close(report.outcome)
		}
	}
}

// gather waits for one report, and adds those that are waiting too.
func (p *reporter) gather(ctx context.Context) (batch []*report, request *api.ReportRequest) {
	request = &api.ReportRequest{Replica: p.replica.member.ID()}
	var next *report
	select {
	case next = <-p.waiting:
	case <-ctx.Done():
	}
	for size := 0; next != nil; {
		batch, request.Differences = append(batch, next), append(request.Differences, next.differences)
		if size += 1 + len(next.differences.Reports); size >= reportSize {
			break
		}
		select {
		case next = <-p.waiting:
		default:
			next = nil
		}
	}
	return batch, request
}

func (p *reporter) send(ctx context.Context, request *api.ReportRequest) (reply *api.ReportReply, err error) {
	r := p.replica
	reign, err := r.awaitLeader(ctx)
	if err != nil {
		return nil, err
	}
	if reign.Mine {
		if t := r.awaitTerm(ctx, reign); t != nil {
			return t.report(ctx, request)
		}
		return nil, errNotLeading
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	err = r.peers.callLeader(ctx, reign, func(ctx context.Context, leader grpc.ClientConnInterface) (err error) {
		reply, err = api.NewReplicaClient(leader).Report(ctx, request)
		return err
	})
	if status.Code(err) == codes.DeadlineExceeded {
		r.peers.hangUp(reign.Leader)
	}
	return reply, err
}

// report commits a shard's differences.
func (t *term) report(ctx context.Context, request *api.ReportRequest) (*api.ReportReply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	reply := &api.ReportReply{Refusals: map[uint32]string{}}
	err := t.do(ctx, "", func(tx *state.Tx) error {
		for i, current := range t.followers.vet(request) {
			if err := tx.Run("", func(tx *state.Tx) error { return link.Apply(tx, request.Differences[i], current) }); err != nil {
				reply.Refusals[uint32(i)] = status.Convert(err).Message()
			}
		}
		return nil
	})
	reply.Sequence = t.sequence()
	return reply, err
}
