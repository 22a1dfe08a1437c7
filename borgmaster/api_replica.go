package borgmaster

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/packages"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/release"
)

// replicaAPI serves api.Replica.
type replicaAPI struct{ api.UnsafeReplicaServer }

func (replicaAPI) Brief(ctx context.Context, briefing *api.Briefing) (*api.Standing, error) {
	c := callOf(ctx)
	if briefing.Replica != c.member.ID() {
		return nil, status.Error(codes.NotFound, "another master has that address now")
	}
	c.briefed.Store(new(time.Now()))
	c.shard.Assign(briefing.Assignment)
	if c.member.Reign().Leader == 0 { // It could pass on nothing that it hears.
		return nil, errNoLeader
	}
	return c.standing(), nil
}

func (r *replica) standing() *api.Standing {
	assignment := r.shard.Assignment()
	free, size := r.headroom.disk()
	return &api.Standing{
		FreeBytes: free, DiskBytes: size, CertificateExpiresMs: r.keyring.Certificate().NotAfter.UnixMilli(), Backups: r.backups.Load(),
		Epoch: assignment.Epoch, Number: assignment.Number, Applied: r.sequence(), Recorded: r.history.Synced(),
		Complete: r.hasHistory.Load() && r.hasPackages.Load(), LowOnDisk: r.headroom.low.Load(), Fragmented: r.mayDefragment(),
		CannotReach: *r.cannotReach.Load(), Version: release.Version(),
	}
}

func (replicaAPI) Defragment(ctx context.Context, _ *api.DefragmentRequest) (*api.DefragmentReply, error) {
	return &api.DefragmentReply{}, callOf(ctx).defragment()
}

func (replicaAPI) Report(ctx context.Context, request *api.ReportRequest) (*api.ReportReply, error) {
	c := callOf(ctx)
	if _, member := c.member.Roster().Find(request.Replica); !member {
		return nil, status.Error(codes.NotFound, "that is not one of the cell's masters")
	}
	return c.term.report(ctx, request)
}

func (replicaAPI) Probe(ctx context.Context, request *api.ProbeRequest) (*api.ProbeReply, error) {
	c := callOf(ctx)
	return &api.ProbeReply{}, c.probe(ctx, c.member.ID(), request.Machine)
}

func (replicaAPI) Usage(ctx context.Context, request *api.UsageRequest) (*api.UsageReply, error) {
	c, reply := callOf(ctx), &api.UsageReply{Machines: map[string]*cell.Usage{}}
	for _, machine := range request.Machines {
		if usage := c.shard.Usage(machine); usage != nil {
			reply.Machines[machine] = usage
		}
	}
	return reply, nil
}

func (replicaAPI) KeepPackages(ctx context.Context, request *api.KeepPackagesRequest) (*api.KeepPackagesReply, error) {
	for _, key := range request.Packages {
		if err := callOf(ctx).obtain(ctx, packages.Key{Owner: key.Owner, Digest: key.Digest}); err != nil {
			return nil, err
		}
	}
	return &api.KeepPackagesReply{}, nil
}

func (replicaAPI) ReadPackage(request *api.PackageKey, stream api.Replica_ReadPackageServer) error {
	key := packages.Key{Owner: request.Owner, Digest: request.Digest}
	if err := key.Check(); err != nil {
		return err
	}
	return callOf(stream.Context()).sendPackage(key, stream.Send)
}

func (replicaAPI) ReadHistory(request *api.ReadHistoryRequest, stream api.Replica_ReadHistoryServer) error {
	history := callOf(stream.Context()).history
	send := func(sequence uint64, events []*cell.Event) error {
		return stream.Send(&api.CommitEvents{Sequence: sequence, Events: events})
	}
	through := min(request.Through, history.Sequence())
	if err := history.Export(request.After, through, send); err != nil {
		return err
	}
	return send(through, nil)
}
