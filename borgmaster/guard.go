package borgmaster

import (
	"cmp"
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/schedulers/protocol"
	"borgcell/state"
)

// call is a request that has passed the guard. Handlers reach the cell only through one.
type call struct {
	*replica
	// term is set for the methods that only the leader serves.
	term  *term
	who   identity.Identity
	needs access
	// owner is the last one that the call has acted for.
	owner *atomic.Pointer[string]
}

type callKey struct{}

func callOf(ctx context.Context) call { return ctx.Value(callKey{}).(call) }

// access is who may call a method.
type access int

const (
	// adminsOnly is the zero value, so a method that is not listed is closed.
	adminsOnly access = iota
	// allUsers includes viewers, and tasks that have credentials.
	allUsers
	// ownersOnly is for methods that check each owner that they touch.
	ownersOnly
	// schedulersOnly is for methods that check the name of a scheduler as others do an owner.
	schedulersOnly
	machinesOnly
	// newMachines have a certificate, which the cell may not honour yet.
	newMachines
	// tokenBearers is for methods that check a token.
	tokenBearers
	// mastersOnly methods are answered without a majority, and from a view that may be behind.
	mastersOnly
	// operatorsOnly is for holders of the CA's key, of whom the cell keeps no list.
	operatorsOnly
)

var methodAccess = map[string]access{
	api.Master_Describe_FullMethodName:     allUsers,
	api.Master_Query_FullMethodName:        allUsers,
	api.Master_ListJobs_FullMethodName:     allUsers,
	api.Master_ListTasks_FullMethodName:    allUsers,
	api.Master_ListMachines_FullMethodName: allUsers,
	api.Master_ListEvents_FullMethodName:   allUsers,
	api.Master_Health_FullMethodName:       allUsers,
	api.Master_ListUsers_FullMethodName:    allUsers,
	api.Master_ListTeams_FullMethodName:    allUsers,
	api.Master_ListQuotas_FullMethodName:   allUsers,
	api.Master_ListPools_FullMethodName:    allUsers,
	api.Master_ListAllocs_FullMethodName:   allUsers,
	api.Master_ListUnknown_FullMethodName:  allUsers,
	api.Master_ListUsage_FullMethodName:    allUsers,
	api.Master_ReadSeries_FullMethodName:   allUsers,
	api.Master_ListCharges_FullMethodName:  allUsers,
	api.Master_Size_FullMethodName:         allUsers,
	api.Master_WatchJobs_FullMethodName:    allUsers,
	api.Master_WhatIf_FullMethodName:       allUsers,
	api.Master_Why_FullMethodName:          allUsers,
	api.Master_Renew_FullMethodName:        allUsers,
	api.Master_ListSecrets_FullMethodName:  allUsers,
	api.Master_ListVolumes_FullMethodName:  allUsers,

	api.Master_ListSchedulers_FullMethodName:  allUsers,
	api.Enrolment_CertifyTask_FullMethodName:  machinesOnly,
	protocol.Scheduling_Follow_FullMethodName: schedulersOnly,
	protocol.Scheduling_Claim_FullMethodName:  schedulersOnly,
	protocol.Scheduling_Offers_FullMethodName: schedulersOnly,

	api.Master_WatchAddresses_FullMethodName: allUsers,

	api.Master_Submit_FullMethodName:          ownersOnly,
	api.Master_Stop_FullMethodName:            ownersOnly,
	api.Master_Trigger_FullMethodName:         ownersOnly,
	api.Master_Scale_FullMethodName:           ownersOnly,
	api.Master_Steer_FullMethodName:           ownersOnly,
	api.Master_Restart_FullMethodName:         ownersOnly,
	api.Master_Rollback_FullMethodName:        ownersOnly,
	api.Master_ListVersions_FullMethodName:    ownersOnly,
	api.Master_MissingPackages_FullMethodName: ownersOnly,
	api.Master_UploadPackage_FullMethodName:   ownersOnly,
	api.Master_Logs_FullMethodName:            ownersOnly,
	api.Master_Exec_FullMethodName:            ownersOnly,
	api.Master_SetSecret_FullMethodName:       ownersOnly,
	api.Master_DeleteSecret_FullMethodName:    ownersOnly,
	api.Master_DeleteVolume_FullMethodName:    ownersOnly,

	api.Master_Rerun_FullMethodName:           ownersOnly,
	api.Master_Copy_FullMethodName:            ownersOnly,
	api.Enrolment_ListInputs_FullMethodName:   machinesOnly,
	api.Enrolment_StoreOutputs_FullMethodName: machinesOnly,
	api.Replica_RelayFiles_FullMethodName:     mastersOnly,

	api.Master_DescribeDrain_FullMethodName:    allUsers,
	api.Enrolment_Drain_FullMethodName:         machinesOnly,
	api.Enrolment_Undrain_FullMethodName:       machinesOnly,
	api.Enrolment_DescribeDrain_FullMethodName: machinesOnly,

	// These check the kind of token, or whose it is.
	api.Master_CreateToken_FullMethodName: allUsers,
	api.Master_ListTokens_FullMethodName:  allUsers,
	api.Master_RevokeToken_FullMethodName: allUsers,

	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      allUsers,
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: allUsers,

	api.Master_CreateLink_FullMethodName:  allUsers,
	api.Master_EndSession_FullMethodName:  allUsers,
	api.Master_OpenSession_FullMethodName: tokenBearers,

	api.Master_Login_FullMethodName:           tokenBearers,
	api.Enrolment_Certify_FullMethodName:      tokenBearers,
	api.Enrolment_Register_FullMethodName:     newMachines,
	api.Enrolment_FetchSecrets_FullMethodName: machinesOnly,
	api.Enrolment_FetchPackage_FullMethodName: machinesOnly,
	api.Recovery_InviteAdmin_FullMethodName:   operatorsOnly,

	api.Replica_Join_FullMethodName:         tokenBearers,
	api.Replica_Brief_FullMethodName:        mastersOnly,
	api.Replica_Defragment_FullMethodName:   mastersOnly,
	api.Replica_Report_FullMethodName:       mastersOnly,
	api.Replica_Probe_FullMethodName:        mastersOnly,
	api.Replica_Usage_FullMethodName:        mastersOnly,
	api.Replica_RelayLog_FullMethodName:     mastersOnly,
	api.Replica_RelayExec_FullMethodName:    mastersOnly,
	api.Replica_RecordEvent_FullMethodName:  mastersOnly,
	api.Replica_KeepPackages_FullMethodName: mastersOnly,
	api.Replica_ReadPackage_FullMethodName:  mastersOnly,
	api.Replica_ReadHistory_FullMethodName:  mastersOnly,
}

// guard authenticates a request. It ends one that is still open when its caller loses the
// right to it, or this master can no longer give current answers. The term may be nil.
func (r *replica) guard(ctx context.Context, t *term, method string, streams bool, handle func(context.Context) error) error {
	if unguarded[method] {
		return handle(ctx)
	}
	c := call{replica: r, term: t, who: callerOf(ctx), needs: methodAccess[method], owner: &atomic.Pointer[string]{}}
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, callKey{}, c))
	defer cancel(nil)
	over := r.over
	if t != nil {
		over = t.over
	}
	defer context.AfterFunc(over, func() { cancel(errNotLeading) })()
	changed, err := c.check()
	// The leader's commit, or its read, will show that it still leads. All else, and any refusal, must be known to be current first.
	if c.needs != mastersOnly && (t == nil || err != nil) {
		if err = r.barrier(ctx); err == nil {
			changed, err = c.check()
		}
	}
	if err != nil {
		return err
	}
	if needsCertificate[method] && state.IsBearer(c.who) {
		return errNeedsCertificate
	}
	if c.needs != mastersOnly {
		_ = grpc.SetHeader(ctx, r.addressHeader()) // It fails only for a call that has ended.
		if streams {
			go c.recheck(ctx, changed, cancel)
		}
	}
	err = handle(ctx)
	if cause := context.Cause(ctx); err != nil && status.Code(cause) != codes.Unknown {
		return cmp.Or(cause, err)
	}
	return err
}

// check returns a channel that is closed when its answer might change.
func (c call) check() (changed <-chan struct{}, err error) {
	changed = c.view.AccessChanged()
	c.view.Read(func(view *state.Cell) { err = c.allowed(view) })
	return changed, err
}

func (c call) recheck(ctx context.Context, changed <-chan struct{}, refuse context.CancelCauseFunc) {
	for {
		reign, err := c.awaitLeader(ctx)
		if err == nil {
			select {
			case <-changed:
				changed, err = c.check()
			case <-reign.Over.Done():
			case <-ctx.Done():
				return
			}
		}
		if err != nil {
			refuse(err)
			return
		}
	}
}

func (c call) allowed(view *state.Cell) error {
	kind := identity.User
	switch c.needs {
	case tokenBearers:
		return nil
	case machinesOnly, newMachines:
		kind = identity.Machine
	case mastersOnly:
		kind = identity.Master
	case operatorsOnly:
		kind = identity.Operator
	}
	switch {
	case c.who.Kind != kind && (kind != identity.User || c.who.Kind != identity.Task):
		return status.Errorf(codes.Unauthenticated, "this call needs the credentials of a %s of the cell", kind)
	case c.needs != newMachines && c.needs != mastersOnly && c.needs != operatorsOnly && !view.Honours(c.who):
		return status.Errorf(codes.Unauthenticated, "the cell no longer accepts these credentials of %s", c.who.Name)
	case c.needs == adminsOnly:
		return view.RequireAdmin(c.who.Name)
	case c.needs == ownersOnly:
		return view.MayActFor(c.who.Name, *cmp.Or(c.owner.Load(), new(c.who.Owner())))
	case c.needs == schedulersOnly:
		return view.MaySchedule(c.who.Name, *cmp.Or(c.owner.Load(), &c.who.Name))
	}
	return nil
}

// mayActFor is for what happens outside a command. A stream then lasts only as long as the right does.
func (c call) mayActFor(owner string) error {
	c.owner.Store(&owner)
	_, err := c.check()
	return err
}

// guardStream serves every stream here, since none of them writes.
func (m *Master) guardStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return m.replica.Load().guard(stream.Context(), nil, info.FullMethod, true, func(ctx context.Context) error { return handler(server, guardedStream{stream, ctx}) })
}

type guardedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s guardedStream) Context() context.Context { return s.ctx }

// SendMsg sends nothing once the guard has ended the call, even for a handler that is not waiting on its context.
func (s guardedStream) SendMsg(message any) error {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}
