package borgmaster

import (
	"context"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"borgcell/borgmaster/throttle"
	"borgcell/cell/identity"
)

// framing is a generous guess at what a request takes on the wire besides its message.
const framing = 512

// scanMethods, and those whose names start with List, may read the whole cell.
var scanMethods = []string{"Query", "Why", "Size", "Health", "ReadSeries", "WhatIf", "DescribeDrain"}

// limitedServer registers services with the limits around each method. An interceptor
// would come too late, since gRPC has read a unary call's request by then.
type limitedServer struct {
	*grpc.Server
	master *Master
}

func (m *Master) limited(server *grpc.Server) limitedServer { return limitedServer{server, m} }

// RegisterService is that of grpc.ServiceRegistrar.
func (s limitedServer) RegisterService(service *grpc.ServiceDesc, implementation any) {
	limited := *service
	limited.Methods, limited.Streams = slices.Clone(service.Methods), slices.Clone(service.Streams)
	for i, method := range service.Methods {
		limited.Methods[i].Handler = func(server any, ctx context.Context, decode func(any) error, next grpc.UnaryServerInterceptor) (reply any, err error) { //nolint:revive // The order is gRPC's.
			err = s.master.withinLimits(ctx, method.MethodName, false, decode, func(receive func(any) error) (err error) {
				reply, err = method.Handler(server, ctx, receive, next)
				return err
			})
			return reply, err
		}
	}
	s.Server.RegisterService(&limited, implementation)
}

// limitStream comes before the guard, whose checks are work too.
func (m *Master) limitStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return m.withinLimits(stream.Context(), path.Base(info.FullMethod), true, stream.RecvMsg, func(receive func(any) error) error {
		return handler(server, limitedStream{stream, receive})
	})
}

type limitedStream struct {
	grpc.ServerStream
	receive func(any) error
}

func (s limitedStream) RecvMsg(message any) error { return s.receive(message) }

// withinLimits runs handle within its caller's limits. It has to read its requests with the function that it is given.
func (m *Master) withinLimits(ctx context.Context, method string, streams bool, receive func(any) error, handle func(receive func(any) error) error) error {
	if originOf(ctx) == queryOrigin {
		return handle(receive)
	}
	identified, _ := m.withBearer(ctx) // A token that will be refused makes a stranger.
	l, who := m.limits, callerOf(identified)
	pool, account := l.users, accountOf(who)
	switch who.Kind {
	case identity.Master, identity.Machine, identity.Operator: // The cell's own work is never shed.
		return handle(receive)
	case "":
		pool, account = l.strangers, "the address "+throttle.Host(originOf(ctx))+", with no credentials,"
	}
	hold, err := pool.Admit(account)
	if err != nil {
		return err
	}
	defer hold.Close()
	endTurn, first := func() {}, true
	defer func() { endTurn() }()
	return handle(func(request any) error {
		if !first { // Flow control bounds the rest of a stream.
			return receive(request)
		}
		first = false
		if err := receiveWithin(ctx, hold, receive, request); err != nil {
			return err
		}
		if isScan(method, request) {
			done, err := l.scans.Take(ctx, account)
			if err == nil {
				endTurn = done
			}
			return err
		}
		if streams { // It may last, and must not keep calls out.
			hold.Return(throttle.Calls, 1)
			return hold.Take(throttle.Streams, 1)
		}
		return nil
	})
}

// receiveWithin reads a request, and charges its size to hold.
func receiveWithin(ctx context.Context, hold *throttle.Hold, receive func(any) error, request any) error {
	arrived := func(int64) {}
	from, _ := peer.FromContext(ctx) // Every call has one.
	// What a master passes on, this one's gateway included, it has already counted on the way in.
	if connection := throttle.ConnAt(from.LocalAddr); connection != nil && forwardedFor(ctx) == nil {
		// Only its status can end a call whose handler is waiting for the request.
		stream := grpc.ServerTransportStreamFromContext(ctx).(interface{ WriteStatus(*status.Status) error })
		arrived = connection.Await(hold, func(refusal error) { _ = stream.WriteStatus(status.Convert(refusal)) }).Done
	}
	var undecoded emptypb.Empty // It keeps the fields that it does not know as they came.
	err := receive(&undecoded)
	encoded := undecoded.ProtoReflect().GetUnknown()
	if arrived(int64(len(encoded)) + framing); err != nil {
		return err
	}
	return decodeWithin(hold, encoded, request.(proto.Message))
}

func isScan(method string, request any) bool {
	if watcher, ok := request.(interface{ GetWatch() bool }); ok && watcher.GetWatch() {
		return false
	}
	if follower, ok := request.(interface{ GetFollow() bool }); ok && follower.GetFollow() {
		return false
	}
	return strings.HasPrefix(method, "List") || slices.Contains(scanMethods, method)
}
