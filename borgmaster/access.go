package borgmaster

import (
	"cmp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/schedulers/protocol"
	"borgcell/state"
)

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
	api.Master_CreateLink_FullMethodName:     allUsers,
	api.Master_DescribeDrain_FullMethodName:  allUsers,
	api.Master_Describe_FullMethodName:       allUsers,
	api.Master_EndSession_FullMethodName:     allUsers,
	api.Master_Health_FullMethodName:         allUsers,
	api.Master_ListAllocs_FullMethodName:     allUsers,
	api.Master_ListCharges_FullMethodName:    allUsers,
	api.Master_ListEvents_FullMethodName:     allUsers,
	api.Master_ListJobs_FullMethodName:       allUsers,
	api.Master_ListMachines_FullMethodName:   allUsers,
	api.Master_ListPools_FullMethodName:      allUsers,
	api.Master_ListQuotas_FullMethodName:     allUsers,
	api.Master_ListSchedulers_FullMethodName: allUsers,
	api.Master_ListSecrets_FullMethodName:    allUsers,
	api.Master_ListTasks_FullMethodName:      allUsers,
	api.Master_ListTeams_FullMethodName:      allUsers,
	api.Master_ListUnknown_FullMethodName:    allUsers,
	api.Master_ListUsage_FullMethodName:      allUsers,
	api.Master_ListUsers_FullMethodName:      allUsers,
	api.Master_ListVolumes_FullMethodName:    allUsers,
	api.Master_Query_FullMethodName:          allUsers,
	api.Master_ReadSeries_FullMethodName:     allUsers,
	api.Master_Renew_FullMethodName:          allUsers,
	api.Master_Size_FullMethodName:           allUsers,
	api.Master_WatchAddresses_FullMethodName: allUsers,
	api.Master_WatchJobs_FullMethodName:      allUsers,
	api.Master_WhatIf_FullMethodName:         allUsers,
	api.Master_Why_FullMethodName:            allUsers,

	// These check the kind of token, or whose it is.
	api.Master_CreateToken_FullMethodName: allUsers,
	api.Master_ListTokens_FullMethodName:  allUsers,
	api.Master_RevokeToken_FullMethodName: allUsers,

	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      allUsers,
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: allUsers,

	api.Master_Copy_FullMethodName:            ownersOnly,
	api.Master_DeleteSecret_FullMethodName:    ownersOnly,
	api.Master_DeleteVolume_FullMethodName:    ownersOnly,
	api.Master_Exec_FullMethodName:            ownersOnly,
	api.Master_ListVersions_FullMethodName:    ownersOnly,
	api.Master_Logs_FullMethodName:            ownersOnly,
	api.Master_MissingPackages_FullMethodName: ownersOnly,
	api.Master_Rerun_FullMethodName:           ownersOnly,
	api.Master_Restart_FullMethodName:         ownersOnly,
	api.Master_Rollback_FullMethodName:        ownersOnly,
	api.Master_Scale_FullMethodName:           ownersOnly,
	api.Master_SetSecret_FullMethodName:       ownersOnly,
	api.Master_Steer_FullMethodName:           ownersOnly,
	api.Master_Stop_FullMethodName:            ownersOnly,
	api.Master_Submit_FullMethodName:          ownersOnly,
	api.Master_Trigger_FullMethodName:         ownersOnly,
	api.Master_UploadPackage_FullMethodName:   ownersOnly,

	protocol.Scheduling_Claim_FullMethodName:  schedulersOnly,
	protocol.Scheduling_Follow_FullMethodName: schedulersOnly,
	protocol.Scheduling_Offers_FullMethodName: schedulersOnly,

	api.Enrolment_CertifyTask_FullMethodName:   machinesOnly,
	api.Enrolment_DescribeDrain_FullMethodName: machinesOnly,
	api.Enrolment_Drain_FullMethodName:         machinesOnly,
	api.Enrolment_FetchPackage_FullMethodName:  machinesOnly,
	api.Enrolment_FetchSecrets_FullMethodName:  machinesOnly,
	api.Enrolment_ListInputs_FullMethodName:    machinesOnly,
	api.Enrolment_StoreOutputs_FullMethodName:  machinesOnly,
	api.Enrolment_Undrain_FullMethodName:       machinesOnly,

	api.Enrolment_Register_FullMethodName: newMachines,

	api.Enrolment_Certify_FullMethodName:  tokenBearers,
	api.Master_Login_FullMethodName:       tokenBearers,
	api.Master_OpenSession_FullMethodName: tokenBearers,
	api.Replica_Join_FullMethodName:       tokenBearers,

	api.Replica_Brief_FullMethodName:        mastersOnly,
	api.Replica_Defragment_FullMethodName:   mastersOnly,
	api.Replica_KeepPackages_FullMethodName: mastersOnly,
	api.Replica_Probe_FullMethodName:        mastersOnly,
	api.Replica_ReadHistory_FullMethodName:  mastersOnly,
	api.Replica_ReadPackage_FullMethodName:  mastersOnly,
	api.Replica_RecordEvent_FullMethodName:  mastersOnly,
	api.Replica_RelayExec_FullMethodName:    mastersOnly,
	api.Replica_RelayFiles_FullMethodName:   mastersOnly,
	api.Replica_RelayLog_FullMethodName:     mastersOnly,
	api.Replica_Report_FullMethodName:       mastersOnly,
	api.Replica_Usage_FullMethodName:        mastersOnly,

	api.Recovery_InviteAdmin_FullMethodName: operatorsOnly,
}

// needsCertificate holds the methods that give out a credential, or the cell's key. With one, a token could outlive itself.
var needsCertificate = map[string]bool{
	api.Master_CreateToken_FullMethodName: true,
	api.Master_CreateLink_FullMethodName:  true,
	api.Master_AddUser_FullMethodName:     true,
	api.Master_Renew_FullMethodName:       true,
	api.Master_Backup_FullMethodName:      true,
}

var errNeedsCertificate = status.Error(codes.PermissionDenied, "that gives out credentials, so it needs a user's certificate: a token will not do")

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
