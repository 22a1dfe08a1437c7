//go:build linux

package e2e_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"borgcell/borglet/enrol"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/cell/jobfile"
	"borgcell/cmd/internal/testbed"
	"borgcell/schedulers/protocol"
)

// showing trusts the cell, and presents credentials whether or not the server would like them. Nil presents none.
func (r *rig) showing(credentials *identity.Credentials, serverName string) *tls.Config {
	r.t.Helper()
	var certificate tls.Certificate
	if credentials != nil {
		var err error
		certificate, err = tls.X509KeyPair([]byte(credentials.Certificate), []byte(credentials.Key))
		r.check(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(r.Admin.CA))
	return &tls.Config{
		RootCAs: roots, ServerName: serverName,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil },
	}
}

// dial reaches a daemon of the test's cell by the name in its certificate.
func (r *rig) dial(address, serverName string, credentials *identity.Credentials) *client.Conn {
	r.t.Helper()
	connection, err := client.Dial([]string{address}, r.showing(credentials, serverName), grpc.WithAuthority(serverName))
	r.check(err)
	r.t.Cleanup(func() { connection.Close() })
	return connection
}

func (r *rig) dialMaster(credentials *identity.Credentials) *client.Conn {
	return r.dial(r.Admin.Masters[0], identity.MasterServerName, credentials)
}

func (r *rig) credentialsOf(machine string) *identity.Credentials {
	r.t.Helper()
	credentials, err := identity.LoadCredentials(r.path(machine, "enrolment.json"))
	r.check(err)
	return credentials
}

func (r *rig) issue(authorityPEM []byte, kind identity.Kind, name string) *identity.Credentials {
	r.t.Helper()
	authority, err := identity.LoadAuthority(authorityPEM)
	r.check(err)
	credentials, err := authority.Issue(kind, name)
	r.check(err)
	return credentials
}

// foreignAuthority is the CA of another cell of the same name.
func (r *rig) foreignAuthority() []byte {
	r.t.Helper()
	authority, err := identity.NewAuthority(r.Admin.Cell)
	r.check(err)
	return authority
}

// certify gets a certificate for a machine that the cell has not admitted.
func (r *rig) certify(token, name string) (*identity.Credentials, error) {
	parsed, err := identity.ParseToken(token)
	r.check(err)
	credentials, _, err := enrol.Certify(r.ctx, r.dialMaster(nil), parsed, name)
	return credentials, err
}

// deadTokens returns, by what is wrong with it, a token that once was of the kind.
func (r *rig) deadTokens(kind string) map[string]string {
	r.t.Helper()
	expired, err := r.Client.CreateToken(r.ctx, &api.CreateTokenRequest{Kind: kind, Ttl: durationpb.New(time.Millisecond)})
	r.check(err)
	r.await("the token has expired", func() bool { return time.Now().After(expired.Status.Expires.AsTime()) })
	revoked := r.token(kind)
	r.borgcfg("token", "revoke", revoked)
	invented, err := identity.ParseToken(r.token(kind))
	r.check(err)
	invented.Secret[0]++
	return map[string]string{"an expired token": expired.Token, "a revoked token": revoked, "a token with a wrong secret": invented.String()}
}

// methodsByService reads the descriptors, so that a method is tested from the day it is declared.
func methodsByService() map[string][]string {
	methods := map[string][]string{}
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		for i := 0; strings.HasPrefix(string(file.Package()), "borgcell") && i < file.Services().Len(); i++ {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				name := string(service.FullName())
				methods[name] = append(methods[name], fmt.Sprintf("/%s/%s", name, service.Methods().Get(j).Name()))
			}
		}
		return true
	})
	return methods
}

// firstReply calls a method of any kind, and returns its first reply as it came.
func firstReply(ctx context.Context, connection *client.Conn, method string, request proto.Message) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := connection.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return nil, err
	}
	// A refusal can overtake these two, and receiving reports it.
	_ = stream.SendMsg(request)
	_ = stream.CloseSend()
	reply := &emptypb.Empty{}
	err = stream.RecvMsg(reply)
	return reply.ProtoReflect().GetUnknown(), err
}

func TestEveryMethodRefusesCallersWithoutItsCredentials(t *testing.T) {
	t.Parallel()
	r := newCellOfThree(t)
	ours, err := os.ReadFile(r.path("master", "ca-key.pem"))
	r.check(err)
	theirs := r.foreignAuthority()
	r.borgcfg("forget", "m3")
	unadmitted, err := r.certify(r.token("machine"), "newcomer")
	r.check(err)
	callers := map[string]*identity.Credentials{
		"nobody":                  nil,
		"a user":                  r.Admin,
		"a machine":               r.credentialsOf("m2"),
		"a master":                r.issue(ours, identity.Master, "borgmaster"),
		"an operator":             r.issue(ours, identity.Operator, "operator"),
		"another cell's operator": r.issue(theirs, identity.Operator, "operator"),
		"a forgotten machine":     r.credentialsOf("m3"),
		"an unadmitted machine":   unadmitted,
		"a user's unknown key":    r.issue(ours, identity.User, "admin"),
		"a task that has ended":   r.issue(ours, identity.Task, identity.TaskName("admin/gone/0", 1)),
		"another cell's user":     r.issue(theirs, identity.User, "admin"),
		"another cell's machine":  r.issue(theirs, identity.Machine, "m2"),
		"another cell's master":   r.issue(theirs, identity.Master, "borgmaster"),
	}
	borglet := r.machines("m1")[0].Address
	services := map[string]struct {
		serves string
		dial   func(*identity.Credentials) *client.Conn
	}{
		api.Master_ServiceDesc.ServiceName:          {"a user", r.dialMaster},
		api.Enrolment_ServiceDesc.ServiceName:       {"a machine", r.dialMaster},
		api.Recovery_ServiceDesc.ServiceName:        {"an operator", r.dialMaster},
		api.Replica_ServiceDesc.ServiceName:         {"a master", r.dialMaster},
		protocol.Scheduling_ServiceDesc.ServiceName: {"a user", r.dialMaster},
		api.Borglet_ServiceDesc.ServiceName: {"a master", func(credentials *identity.Credentials) *client.Conn {
			return r.dial(borglet, "m1"+identity.MachineServerSuffix, credentials)
		}},
	}
	methods := methodsByService()
	if len(methods) != len(services) {
		t.Fatalf("this test knows whom %d services serve, and there are %d: %v", len(services), len(methods), methods)
	}
	history := r.events("")

	for name, service := range services {
		for caller, credentials := range callers {
			connection := service.dial(credentials)
			for _, method := range methods[name] {
				var request proto.Message = &emptypb.Empty{}
				if method == protocol.Scheduling_Offers_FullMethodName { // A sound one would wait for offers.
					request = &protocol.OffersRequest{DeclineFor: durationpb.New(-1)}
				}
				_, err := firstReply(r.ctx, connection, method, request)
				// A failed handshake is Unavailable. That the right caller gets through shows that the daemon is there.
				refusals := []codes.Code{codes.Unauthenticated, codes.Unavailable}
				needsToken := method == api.Enrolment_Certify_FullMethodName || method == api.Master_Login_FullMethodName || method == api.Replica_Join_FullMethodName ||
					method == api.Master_OpenSession_FullMethodName
				if needsToken || method == api.Enrolment_Register_FullMethodName && caller != service.serves {
					refusals = append(refusals, codes.PermissionDenied) // These take a token, and none was sent.
				}
				wantRefusal := caller != service.serves || needsToken
				if refused := slices.Contains(refusals, status.Code(err)); refused != wantRefusal {
					t.Errorf("%s called %s and got %v; refused is %t, want %t", caller, method, err, refused, wantRefusal)
				}
			}
		}
	}
	r.wantNoChangeSince(history)
}

func TestOnlyALiveMachineTokenEnrols(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	certified, err := r.certify(r.token("machine"), "newcomer")
	r.check(err)
	tokens := r.deadTokens("machine")
	tokens["a metrics token"] = r.token("metrics")
	for what, token := range tokens {
		if _, err := r.certify(token, "newcomer"); status.Code(err) != codes.PermissionDenied {
			t.Errorf("Certify with %s: %v", what, err)
		}
		if _, err := enrol.Register(r.ctx, r.dialMaster(certified), &api.RegisterRequest{Token: token, Address: r.address(1)}); status.Code(err) != codes.PermissionDenied {
			t.Errorf("Register with %s: %v", what, err)
		}
		wantText(t, r.expect(3, r.Command("borglet", r.joinArgs("refused", "--join", token)...)), "the cell refuses this machine")
	}
	if machines := r.machines(""); len(machines) > 0 {
		t.Errorf("the cell has admitted %v", machines)
	}
}

func TestAMachineSpeaksOnlyForItself(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	// A borglet that is turned away after Certify keeps a certificate for a name that is still free.
	r.expect(1, r.Command("borglet", r.joinArgs("early", "--name", "m1", "--advertise", r.address(1))...))
	r.startBorglet("m1")
	r.startBorglet("m2")

	t.Run("it cannot take another's name", func(t *testing.T) {
		address := r.machines("m1")[0].Address
		for _, folder := range []string{"early", "late"} {
			wantText(t, r.expect(1, r.Command("borglet", r.joinArgs(folder, "--name", "m1")...)), "the cell already has a machine named m1")
		}
		if now := r.machines("m1")[0].Address; now != address {
			t.Errorf("m1 has moved from %s to %s", address, now)
		}
	})

	t.Run("it drains no other", func(t *testing.T) {
		m1, both := api.NewEnrolmentClient(r.dialMaster(r.credentialsOf("m1"))), []string{"m1", "m2"}
		_, drained := m1.Drain(r.ctx, &api.DrainRequest{Machines: both})
		_, undrained := m1.Undrain(r.ctx, &api.UndrainRequest{Machines: both[1:]})
		_, described := m1.DescribeDrain(r.ctx, &api.DescribeDrainRequest{Machines: both[1:]})
		for _, err := range []error{drained, undrained, described} {
			if status.Code(err) != codes.PermissionDenied {
				t.Errorf("m1 named m2, and got %v", err)
			}
		}
	})

	t.Run("it fetches only the packages of its own tasks", func(t *testing.T) {
		placements, digests := map[string]uint64{}, map[string]string{}
		for _, machine := range []string{"m1", "m2"} {
			secret := r.path("for-" + machine)
			r.check(os.WriteFile(secret, []byte(machine), 0o644))
			archive, err := jobfile.Pack(secret)
			r.check(err)
			r.borgcfg("up", "--detach", r.jobFile(`service(name = %q, command = "echo up; gate never", packages = [%q], constraints = ['machine.name == %[1]q'])`, machine, secret))
			r.await("the task has logged", func() bool { return r.logs(machine)[0] != "" })
			placements[machine], digests[machine] = r.logReplies(machine)[0].Cursor.PlacementId, archive.Digest
		}
		m1 := api.NewEnrolmentClient(r.dialMaster(r.credentialsOf("m1")))
		for on, placement := range placements {
			for of, digest := range digests {
				want := codes.PermissionDenied
				if on == "m1" && of == "m1" {
					want = codes.OK
				}
				stream, err := m1.FetchPackage(r.ctx, &api.FetchPackageRequest{PlacementId: placement, Digest: digest})
				if data, err := testbed.Collect(stream, err, (*api.PackageData).GetData); status.Code(err) != want || (len(data) > 0) != (want == codes.OK) {
					t.Errorf("m1 named the task on %s and the package of %s, and got %d bytes and %v, want %v", on, of, len(data), err, want)
				}
			}
		}
	})
}

func TestMetricsNeedATokenOrAUserAndHealthIsOpen(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	about, err := r.Client.Describe(r.ctx, &api.DescribeRequest{})
	r.check(err)
	// With no server name the address is verified, as curl and Prometheus do.
	get := func(path string, credentials *identity.Credentials, token string) (int, string, error) {
		return r.get(&http.Transport{TLSClientConfig: r.showing(credentials, "")}, "https://"+about.Masters[0].HttpAddress+path, token)
	}
	want := func(who, path string, credentials *identity.Credentials, token string, code int, text string) {
		if got, body, err := get(path, credentials, token); err != nil || got != code || !strings.Contains(body, text) {
			t.Errorf("%s got %d and %v from %s, want %d with %q:\n%.300s", who, got, err, path, code, text, body)
		}
	}
	want("nobody", "/healthz", nil, "", http.StatusOK, "ok")
	want("a metrics token", "/metrics", nil, r.token("metrics"), http.StatusOK, `borg_machines{state="up"} 1`)
	want("a user", "/metrics", r.Admin, "", http.StatusOK, `borg_machines{state="up"} 1`)
	r.borgcfg("drain", "m1")
	want("a user", "/metrics", r.Admin, "", http.StatusOK, `borg_machines{state="drained"} 1`)

	tokens := r.deadTokens("metrics")
	tokens["a machine token"], tokens["nobody"] = r.token("machine"), ""
	for _, path := range []string{"/metrics", "/debug/pprof/", "/debug/pprof/profile"} {
		for what, token := range tokens {
			want(what, path, nil, token, http.StatusUnauthorized, "token create metrics")
		}
		want("a machine", path, r.credentialsOf("m1"), "", http.StatusUnauthorized, "token create metrics")
	}
	if code, _, err := get("/metrics", r.issue(r.foreignAuthority(), identity.User, "admin"), ""); err == nil {
		t.Errorf("another cell's user got through the handshake, to status %d", code)
	}
}
