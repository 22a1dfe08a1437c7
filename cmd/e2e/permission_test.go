//go:build linux

package e2e_test

import (
	"bytes"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
)

// A circle is who may make a call. Each includes those after it.
type circle int

const (
	everyUser circle = iota
	owners
	admins
	tokenBearers
)

type guardedCall struct {
	allowed circle
	request proto.Message
}

// callsAgainstAnn has, for each method of Master, requests that would see or do the most if they were let through.
func callsAgainstAnn(tokenID string, key identity.Key) map[string][]guardedCall {
	const job = "ann/web"
	file := &api.JobFile{Jobs: []*cell.JobSpec{{Kind: cell.JobSpec_SERVICE, Owner: "ann", Name: "web", Shell: "true"}}}
	digest, list := strings.Repeat("ab", 32), []guardedCall{{everyUser, &api.ListRequest{}}}
	return map[string][]guardedCall{
		"Describe": {{everyUser, &api.DescribeRequest{}}},
		"Query": {
			{everyUser, &api.QueryRequest{Kind: "tasks"}}, {everyUser, &api.QueryRequest{Kind: "jobs"}}, {everyUser, &api.QueryRequest{Kind: "events"}},
			{owners, &api.QueryRequest{Kind: "versions", Name: job, Columns: "spec.shell"}}, {everyUser, &api.QueryRequest{Kind: "tokens"}},
		},
		"ListJobs":       list,
		"ListMachines":   list,
		"ListUsers":      list,
		"ListTeams":      list,
		"ListQuotas":     list,
		"ListPools":      list,
		"ListAllocs":     list,
		"ListUnknown":    list,
		"ListUsage":      list,
		"ListSecrets":    list,
		"ListVolumes":    list,
		"Renew":          {{everyUser, &api.RenewRequest{PublicKey: key.Public}}},
		"ReadSeries":     {{everyUser, &api.SeriesRequest{}}},
		"ListCharges":    {{everyUser, &api.ChargesRequest{}}},
		"Size":           {{everyUser, &api.SizeRequest{Job: job}}},
		"ListTasks":      {{everyUser, &api.ListTasksRequest{Name: job}}},
		"Health":         {{everyUser, &api.HealthRequest{}}},
		"ListEvents":     {{everyUser, &api.ListEventsRequest{Name: job}}},
		"WatchJobs":      {{everyUser, &api.WatchJobsRequest{Jobs: []string{job}}}},
		"Why":            {{everyUser, &api.WhyRequest{Job: job}}},
		"ListSchedulers": {{everyUser, &api.ListSchedulersRequest{}}},

		"WatchAddresses": {{everyUser, &api.ListRequest{Name: job}}},

		"Submit":          {{owners, &api.SubmitRequest{File: file, DryRun: true}}, {owners, &api.SubmitRequest{File: file, AllowDisruption: true}}},
		"WhatIf":          {{everyUser, &api.WhatIfRequest{Drain: []string{"m1"}}}, {owners, &api.WhatIfRequest{Submit: []*api.SubmitRequest{{File: file}}}}},
		"Stop":            {{owners, &api.StopRequest{Jobs: []string{job}}}},
		"Trigger":         {{owners, &api.TriggerRequest{Job: job}}},
		"Scale":           {{owners, &api.ScaleRequest{Job: job}}},
		"Steer":           {{owners, &api.SteerRequest{Job: job, Action: api.SteerRequest_PAUSE}}},
		"Restart":         {{owners, &api.RestartRequest{Name: job}}},
		"Rollback":        {{owners, &api.RollbackRequest{Job: job, Version: 1, DryRun: true}}},
		"ListVersions":    {{owners, &api.ListRequest{Name: job}}},
		"Logs":            {{owners, &api.LogsRequest{Name: job}}, {owners, &api.LogsRequest{Name: job + "/0", Previous: true}}},
		"Rerun":           {{owners, &api.RerunRequest{Job: job}}},
		"Copy":            {{owners, &api.CopyRequest{Name: job}}, {owners, &api.CopyRequest{Name: job + "/0", Path: "key"}}},
		"Exec":            {{owners, &api.ExecRequest{Start: &api.ExecStart{Task: job, Argv: []string{"env"}}}}},
		"SetSecret":       {{owners, &api.SetSecretRequest{Name: "ann/key", Value: []byte("x")}}},
		"DeleteSecret":    {{owners, &api.DeleteSecretRequest{Name: "ann/key"}}},
		"DeleteVolume":    {{owners, &api.DeleteVolumeRequest{Name: "ann/data"}}},
		"MissingPackages": {{owners, &api.MissingPackagesRequest{Owner: "ann", Digests: []string{digest}}}},
		"UploadPackage":   {{owners, &api.UploadPackageRequest{Owner: "ann", Digest: digest}}},

		"ListTokens":   list,
		"Backup":       {{admins, &api.BackupRequest{}}},
		"StopUnknown":  {{admins, &api.StopUnknownRequest{All: true}}},
		"CreateToken":  {{admins, &api.CreateTokenRequest{Kind: "machine"}}},
		"RevokeToken":  {{admins, &api.RevokeTokenRequest{Id: tokenID}}},
		"Forget":       {{admins, &api.ForgetRequest{Machine: "m1"}}},
		"RemoveMaster": {{admins, &api.RemoveMasterRequest{Address: "127.0.0.1:1"}}},
		"AddUser":      {{admins, &api.AddUserRequest{Name: "ann"}}, {admins, &api.AddUserRequest{Name: "bob", Role: "admin"}}},
		"RevokeUser":   {{admins, &api.RevokeUserRequest{Name: "ann"}}},
		"SetRole":      {{admins, &api.SetRoleRequest{Name: "bob", Role: "admin"}}},
		"SetTeam":      {{admins, &api.SetTeamRequest{Name: "search", AddMembers: []string{"bob"}}}},
		"MapOwner":     {{admins, &api.MapOwnerRequest{Owner: "ann"}}},
		"SetQuota":     {{admins, &api.SetQuotaRequest{Owner: "bob", Band: "batch"}}},
		"SetPool":      {{admins, &api.SetPoolRequest{Name: "gpus", Owners: []string{"bob"}}}},

		"Drain":         {{admins, &api.DrainRequest{Machines: []string{"m1"}}}},
		"Undrain":       {{admins, &api.UndrainRequest{Machines: []string{"m1"}}}},
		"DescribeDrain": {{everyUser, &api.DescribeDrainRequest{Machines: []string{"m1"}}}},

		"CreateLink":  {{everyUser, &api.CreateLinkRequest{}}},
		"EndSession":  {{everyUser, &api.EndSessionRequest{Id: tokenID}}},
		"OpenSession": {{tokenBearers, &api.OpenSessionRequest{}}},

		"Login": {{tokenBearers, &api.LoginRequest{PublicKey: key.Public}}},
	}
}

func TestEveryMethodOfTheMasterKeepsToItsCircle(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	r := newCell(t)
	ann, bob, viewer, revoked := r.addUser("ann", "user"), r.addUser("bob", "user"), r.addUser("vic", "viewer"), r.addUser("rex", "admin")
	r.borgcfg("user", "revoke", "rex")
	r.startBorgletFor("ann", "m1")
	r.borgcfg("quota", "set", "ann", "--band", "production", "--cpu", "1", "--ram", "1GiB")
	r.expect(0, r.as("ann", "up", r.jobFile(
		`service(name = "web", command = "echo %s; gate never", env = {"KEY": %[1]q}, files = {"key": %[1]q})`, secret)))
	token, err := identity.ParseToken(r.token("machine"))
	r.check(err)
	key, err := identity.NewKey()
	r.check(err)
	calls := callsAgainstAnn(token.ID(), key)

	// walk makes every call. Replies to those outside ann's circle must not hold her secret.
	walk := func(who string, credentials *identity.Credentials, member circle) {
		connection := r.dialMaster(credentials)
		for _, method := range methodsByService()[api.Master_ServiceDesc.ServiceName] {
			_, name, _ := strings.Cut(method[1:], "/")
			if len(calls[name]) == 0 {
				t.Fatalf("this test does not know who may call %s", method)
			}
			for _, c := range calls[name] {
				reply, err := firstReply(r.ctx, connection, method, c.request)
				if denied := status.Code(err) == codes.PermissionDenied; denied != (c.allowed > member) || status.Code(err) == codes.Unauthenticated {
					t.Errorf("%s called %s(%v) and got %v", who, name, c.request, err)
				}
				if member < owners && (bytes.Contains(reply, []byte(secret)) || strings.Contains(status.Convert(err).Message(), secret)) {
					t.Errorf("%s learned ann's secret from %s", who, name)
				}
			}
		}
	}
	history, task := r.events(""), r.tasks("ann/web")[0]
	walk("another user", bob, everyUser)
	walk("a viewer", viewer, everyUser)
	connection := r.dialMaster(revoked)
	for name, each := range calls {
		_, err := firstReply(r.ctx, connection, "/"+api.Master_ServiceDesc.ServiceName+"/"+name, each[0].request)
		if code := status.Code(err); code != codes.Unauthenticated && (each[0].allowed != tokenBearers || code != codes.PermissionDenied) {
			t.Errorf("a revoked admin called %s and got %v", name, err)
		}
	}
	r.wantNoChangeSince(history)
	r.borgcfg("user", "role", "ann", "viewer")
	walk("the owner, as a viewer", ann, everyUser)
	if now := r.tasks("ann/web")[0]; !proto.Equal(now, task) {
		t.Errorf("the calls turned %v into %v", task, now)
	}

	// These show that the refusals above were for who called, and not for what was sent.
	r.borgcfg("user", "role", "ann", "user")
	walk("the owner", ann, owners)
	walk("an admin", r.Admin, admins)
}

func TestRevokingAUserEndsTheirOpenCalls(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.addUser("ann", "user")
	r.startBorgletFor("ann", "m1")
	// The task says no more after its first line, so only the revocation can end these calls.
	r.expect(0, r.as("ann", "up", "--detach", r.jobFile(`batch(name = "quiet", command = "echo hello; gate never", priority = "best_effort")`)))
	logs, wait := r.spawn(r.as("ann", "logs", "-f", "quiet")), r.spawn(r.as("ann", "wait", "quiet"))
	r.awaitOutput(logs, "hello")
	r.awaitOutput(wait, "1 running")

	r.borgcfg("user", "revoke", "ann")
	r.expect(3, r.as("ann", "get", "jobs"))
	r.expectExit(3, logs)
	r.expectExit(3, wait)
	if state := r.tasks("ann/quiet")[0].State; state != "running" {
		t.Errorf("her task is %s, and should go on", state)
	}
}
