package borgmaster

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state/store"
)

// servedAnywhere holds the unary methods that a follower answers itself. The
// others go to the leader, since they write or, like Why, need its soft records.
var servedAnywhere = map[string]bool{
	api.Master_Describe_FullMethodName:        true,
	api.Master_Renew_FullMethodName:           true,
	api.Master_ReadSeries_FullMethodName:      true,
	api.Master_ListCharges_FullMethodName:     true,
	api.Master_Size_FullMethodName:            true,
	api.Master_MissingPackages_FullMethodName: true,
	api.Enrolment_Certify_FullMethodName:      true,
	api.Enrolment_FetchSecrets_FullMethodName: true,
	api.Enrolment_CertifyTask_FullMethodName:  true,
	api.Replica_Brief_FullMethodName:          true,
	api.Replica_Defragment_FullMethodName:     true,
	api.Replica_Probe_FullMethodName:          true,
	api.Replica_Usage_FullMethodName:          true,
	api.Replica_KeepPackages_FullMethodName:   true,
}

// forwardedHeader holds the kind, name and key of the caller that a master speaks for, and the address that it called from.
const forwardedHeader = "borg-forwarded-for"

// forwardedFor believes only masters, this one among them.
func forwardedFor(ctx context.Context) []string {
	if values := metadata.ValueFromIncomingContext(ctx, forwardedHeader); len(values) == 4 && (isInProcess(ctx) || identity.Caller(ctx).Kind == identity.Master) {
		return values
	}
	return nil
}

func callerOf(ctx context.Context) identity.Identity {
	if values := forwardedFor(ctx); values != nil {
		return identity.Identity{Kind: identity.Kind(values[0]), Name: values[1], KeyID: values[2]}
	}
	if who, bears := ctx.Value(bearerKey{}).(identity.Identity); bears {
		return who
	}
	return identity.Caller(ctx)
}

// onBehalf has calls to another master speak for this call's caller.
func onBehalf(ctx context.Context) context.Context {
	return metadata.NewOutgoingContext(ctx, speakingFor(callerOf(ctx), originOf(ctx)))
}

func speakingFor(who identity.Identity, origin string) metadata.MD {
	return metadata.MD{forwardedHeader: {string(who.Kind), who.Name, who.KeyID, origin}}
}

// originOf returns the address that a call came from.
func originOf(ctx context.Context) string {
	if values := forwardedFor(ctx); values != nil {
		return values[3]
	}
	from, _ := peer.FromContext(ctx) // Every call has one.
	return from.Addr.String()
}

// routeUnary serves a call here, or has the leader do so. It carries one across an election if that cannot make it act twice.
func (m *Master) routeUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	r := m.replica.Load()
	serve := func(t *term) error {
		return r.guard(ctx, t, info.FullMethod, false, func(ctx context.Context) (err error) {
			reply, err = handler(ctx, request)
			return err
		})
	}
	if servedAnywhere[info.FullMethod] || unguarded[info.FullMethod] {
		err := serve(nil)
		return reply, err
	}
	identified, _ := request.(interface{ GetRequestId() string })
	repeatable := identified != nil && identified.GetRequestId() != ""
	for {
		reign, err := m.awaitLeader(ctx)
		if err != nil {
			return nil, err
		}
		if t := r.awaitTerm(ctx, reign); t != nil {
			err := serve(t)
			return reply, err
		}
		switch {
		case reign.Mine && reign.Over.Err() != nil:
			continue
		case reign.Mine || identity.Caller(ctx).Kind == identity.Master: // Two masters must not pass a call back and forth.
			return nil, errNotLeading
		}
		answer, err := m.forward(ctx, reign, info.FullMethod, request.(proto.Message))
		if status.Code(err) != codes.Unavailable || !repeatable || !reignEnds(ctx, reign) {
			return answer, err
		}
	}
}

// reignEnds waits for the election that follows a leader's death.
func reignEnds(ctx context.Context, reign *store.Reign) bool {
	during, end := within(ctx, reign)
	defer end()
	return !pause(during, leaderPatience) && ctx.Err() == nil
}

func (m *Master) forward(ctx context.Context, reign *store.Reign, method string, request proto.Message) (proto.Message, error) {
	reply, err := newReply(method)
	if err != nil {
		return nil, err
	}
	ctx = onBehalf(ctx)
	var header metadata.MD
	err = m.peers.callLeader(ctx, reign, func(ctx context.Context, leader grpc.ClientConnInterface) error {
		return leader.Invoke(ctx, method, request, reply, grpc.Header(&header))
	})
	if header[api.MastersHeader] == nil && status.Code(err) == codes.Unavailable { // The leader did not get as far as answering.
		return nil, errNotLeading
	}
	if header[api.MastersHeader] != nil {
		_ = grpc.SetHeader(ctx, m.addressHeader()) // It fails only for a call that has ended.
	}
	return reply, err
}

func newReply(method string) (proto.Message, error) {
	described, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(method[1:], "/", ".")))
	if err != nil {
		return nil, err
	}
	kind, err := protoregistry.GlobalTypes.FindMessageByName(described.(protoreflect.MethodDescriptor).Output().FullName())
	if err != nil {
		return nil, err
	}
	return kind.New().Interface(), nil
}
