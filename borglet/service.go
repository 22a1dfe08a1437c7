package borglet

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borglet/templates"
	"borgcell/cell"
	"borgcell/cell/api"
)

// service answers masters. Nobody else gets past the TLS handshake.
type service struct {
	api.UnimplementedBorgletServer
	agent   *agent
	borglet *Borglet
}

func (s *service) Describe(context.Context, *api.DescribeMachineRequest) (*cell.MachineInfo, error) {
	return s.agent.board.Info(), nil
}

func (s *service) Poll(stream api.Borglet_PollServer) error {
	var lists templates.Lists
	return s.agent.board.Serve(stream, func(request *api.PollRequest) (refusal error) {
		if err := s.agent.ask(func() { refusal = s.agent.obey(request) }); err != nil {
			return status.Error(codes.Unavailable, err.Error())
		}
		if refusal == nil {
			lists = lists.After(request)
			s.agent.preparer.addresses.Post(lists)
			s.borglet.learnMasters(request.Masters)
		}
		return refusal
	})
}

func (s *service) Renew(_ context.Context, request *api.RenewMachineRequest) (*api.RenewMachineReply, error) {
	b := s.borglet
	if err := b.keyring.Replace(request.Certificate, func() error {
		return b.amend(func(e *enrolment) bool {
			e.Certificate = request.Certificate
			return true
		})
	}); err != nil {
		b.log.Warn("could not take a new certificate", "error", err)
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	b.log.Info("the machine's certificate is renewed", "until", b.keyring.Certificate().NotAfter)
	return &api.RenewMachineReply{}, nil
}
