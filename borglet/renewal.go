package borglet

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
)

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
