package borgmaster

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/link"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// machineAPI serves api.Enrolment.
type machineAPI struct {
	api.UnsafeEnrolmentServer
	drainAPI
}

func (machineAPI) Certify(ctx context.Context, request *api.CertifyRequest) (*api.CertifyReply, error) {
	c := callOf(ctx)
	var token *state.Token
	_, err := c.read(ctx, func(view *state.Cell) (err error) {
		if token, err = view.CheckToken(request.Token, state.MachineToken, time.Now()); err != nil {
			return err
		}
		return view.CheckMachineName(request.Name, identity.KeyID(request.PublicKey))
	})
	if err != nil {
		return nil, err
	}
	reply := &api.CertifyReply{Ca: c.folder.authority.PEM(), TokenCreator: token.Creator}
	if err = cell.CheckMachineName(request.Name); err == nil {
		reply.Certificate, err = c.folder.authority.Certify(identity.Machine, request.Name, request.PublicKey)
	}
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return reply, nil
}

func (machineAPI) Register(ctx context.Context, request *api.RegisterRequest) (*api.RegisterReply, error) {
	c := callOf(ctx)
	invited := func(view *state.Cell) error {
		return view.CheckAdmission(c.who, request.Token, time.Now())
	}
	// Checked before the call back too, so that a stranger cannot have the master dial anywhere.
	dismissed := &api.RegisterReply{}
	if _, err := c.read(ctx, func(view *state.Cell) error {
		err := invited(view)
		if request.Incarnation != view.Meta().Incarnation { // The cell may be from a backup that is older than the machine.
			return err
		}
		dismissed.Dismissal = status.Convert(err).Message()
		return nil
	}); err != nil || dismissed.Dismissal != "" {
		return dismissed, err
	}
	address, err := callersAddress(ctx, request.Address)
	if err != nil {
		return nil, err
	}
	info, err := link.CallBack(ctx, c.keyring, c.who, address)
	if err != nil {
		return nil, status.Errorf(codes.FailedPrecondition,
			"the master cannot call this machine back at %s (%s): open that port to it, or give another address with --advertise", address, link.Cause(err))
	}
	return &api.RegisterReply{Cell: c.Cell(), Address: address}, c.do(ctx, "", func(tx *state.Tx) error {
		if err := invited(tx.Cell); err != nil {
			return err
		}
		return tx.Register(c.who.Name, c.who.KeyID, address, info)
	})
}

// callersAddress fills in a missing host with the one that the call came from.
func callersAddress(ctx context.Context, address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return "", status.Errorf(codes.InvalidArgument, "%q is not an address: write HOST:PORT", address)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _, err = net.SplitHostPort(originOf(ctx))
	}
	return net.JoinHostPort(host, port), err
}

func (userAPI) Forget(ctx context.Context, request *api.ForgetRequest) (*api.ForgetReply, error) {
	reply := &api.ForgetReply{}
	return reply, callOf(ctx).write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		tasks, err := tx.Forget(request.Machine)
		reply.Tasks = uint32(tasks)
		return err
	})
}

func (userAPI) ListMachines(request *api.ListRequest, stream api.Master_ListMachinesServer) error {
	ctx := stream.Context()
	c := callOf(ctx)
	names := []string{request.Name}
	if request.Name == "" {
		names = c.namesOfMachines()
	}
	usage := c.usageOf(ctx, names)
	machines := describeInTurns(c.view, names, func(view *state.Cell, name string) *api.MachineStatus {
		if m := view.Machine(name); m != nil {
			return views.Machine(m, usage[name])
		}
		return nil
	})
	if request.Name != "" && machines == nil {
		return status.Errorf(codes.NotFound, "there is no machine %q", request.Name)
	}
	return sendPages(machines, func(page []*api.MachineStatus) error { return stream.Send(&api.MachinePage{Machines: page}) })
}
