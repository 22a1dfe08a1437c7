package borgmaster

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/link"
	"borgcell/cell/api"
)

// This file carries logs, files and commands between a user's master and a borglet, by way of the master that polls it.

// openVia opens a stream directly if this master polls the machine, and else through the one that does.
func openVia[Stream any](ctx context.Context, r *replica, machine string,
	direct func(api.BorgletClient) (Stream, error), relayed func(api.ReplicaClient) (Stream, error),
) (stream Stream, err error) {
	poller := link.Poller(r.shard.Assignment(), machine)
	if poller == r.member.ID() {
		return openOwn(r, machine, direct)
	}
	err = r.peers.call(ctx, poller, func(peer api.ReplicaClient) (err error) {
		stream, err = relayed(peer)
		return err
	})
	return stream, err
}

// openOwn passes nothing on, so that two masters that disagree on the poller make no loop.
func openOwn[Stream any](r *replica, machine string, open func(api.BorgletClient) (Stream, error)) (none Stream, _ error) {
	if borglet := r.shard.Borglet(machine); borglet != nil {
		return open(borglet)
	}
	return none, status.Error(codes.Unavailable, "not connected")
}

type (
	logStream  = grpc.ServerStreamingClient[api.LogData]
	fileStream = grpc.ServerStreamingClient[api.FileData]
)

func (r *replica) openLog(ctx context.Context, machine string, request *api.ReadLogRequest) (logStream, error) {
	return openVia(ctx, r, machine,
		func(borglet api.BorgletClient) (logStream, error) { return borglet.ReadLog(ctx, request) },
		func(peer api.ReplicaClient) (logStream, error) {
			return peer.RelayLog(ctx, &api.RelayLogRequest{Machine: machine, Log: request})
		})
}

func (r *replica) openFiles(ctx context.Context, request *api.RelayFilesRequest) (fileStream, error) {
	return openVia(ctx, r, request.Machine,
		func(borglet api.BorgletClient) (fileStream, error) { return borglet.ReadFiles(ctx, request.Files) },
		func(peer api.ReplicaClient) (fileStream, error) { return peer.RelayFiles(ctx, request) })
}

func (r *replica) openExec(ctx context.Context, machine string) (execCallee, error) {
	return openVia(ctx, r, machine,
		func(borglet api.BorgletClient) (execCallee, error) { return borglet.Exec(ctx) },
		func(peer api.ReplicaClient) (execCallee, error) { return peer.RelayExec(ctx) })
}

func (replicaAPI) RelayLog(request *api.RelayLogRequest, stream api.Replica_RelayLogServer) error {
	if request.Log == nil {
		return status.Error(codes.InvalidArgument, "the request names no log")
	}
	ctx := stream.Context()
	log, err := openOwn(callOf(ctx).replica, request.Machine, func(borglet api.BorgletClient) (logStream, error) { return borglet.ReadLog(ctx, request.Log) })
	if err != nil {
		return err
	}
	return receiveAll(log, stream.Send)
}

func (replicaAPI) RelayFiles(request *api.RelayFilesRequest, stream api.Replica_RelayFilesServer) error {
	if request.Files == nil {
		return status.Error(codes.InvalidArgument, "the request names no files")
	}
	ctx := stream.Context()
	files, err := openOwn(callOf(ctx).replica, request.Machine, func(borglet api.BorgletClient) (fileStream, error) { return borglet.ReadFiles(ctx, request.Files) })
	if err != nil {
		return err
	}
	return receiveAll(files, stream.Send)
}

func (replicaAPI) RelayExec(caller execCaller) error {
	start, err := awaitExecStart(caller)
	if err != nil {
		return err
	}
	ctx := caller.Context()
	callee, err := openOwn(callOf(ctx).replica, start.Machine, func(borglet api.BorgletClient) (execCallee, error) { return borglet.Exec(ctx) })
	if err != nil {
		return err
	}
	return relayExec(start, caller, callee)
}
