package borgmaster

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/state"
)

// uncertified trusts the master, and shows it no certificate.
func uncertified(m *Master) *tls.Config { return identity.NewToken(m.folder.authority, nil).ToMaster() }

// answer is a response whose body is closed when the test ends.
type answer struct{ *http.Response }

// fetch sends "VERB PATH", with headers as names and values in turn.
func fetch(t *testing.T, m *Master, config *tls.Config, line, body string, headers ...string) answer {
	t.Helper()
	verb, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), verb, "https://"+m.HTTPAddress()+path, strings.NewReader(body))
	check(t, err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	check(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return answer{response}
}

func wantResponse(t *testing.T, response answer, status int, part string) string {
	t.Helper()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !bytes.Contains(body, []byte(part)) {
		t.Errorf("%s %s gives %d %s (%v), and not %d with %s", response.Request.Method, response.Request.URL.Path, response.StatusCode, body, err, status, part)
	}
	return string(body)
}

func apiToken(t *testing.T, as api.MasterClient, ttl time.Duration) *api.CreateTokenReply {
	t.Helper()
	reply, err := as.CreateToken(t.Context(), &api.CreateTokenRequest{RequestId: time.Now().String(), Kind: state.APIToken, Ttl: durationpb.New(ttl)})
	check(t, err)
	return reply
}

func TestATokenSpeaksForItsUserOnAFollowerUntilItEndsInAnyWay(t *testing.T) {
	leader := startMaster(t)
	follower, ctx := startFollower(t, leader), t.Context()
	asAdmin := api.NewMasterClient(leader.connectionAs(adminOf(t, leader)))
	asAnn := api.NewMasterClient(leader.connectionAs(addUser(t, leader, "ann")))
	send := func(token, line, body string) answer {
		return fetch(t, follower, uncertified(follower), line, body, "Authorization", "Bearer "+token)
	}

	admins, anns := apiToken(t, asAdmin, time.Hour), apiToken(t, asAnn, time.Hour)
	wantResponse(t, send(anns.Token, "POST /v1/jobs", `{"jobs": [{"kind": "BATCH", "name": "x", "shell": "true", "priority": 0}]}`), 200, `"name":"ann/x"`)
	wantResponse(t, send(anns.Token, "GET /v1/jobs/ann/x", ""), 200, `"changed_by":"ann"`)
	wantResponse(t, send(anns.Token, "PUT /v1/users/ann/role", `{"role": "admin"}`), 403, "only an admin")
	wantResponse(t, send(anns.Token, "DELETE /v1/tokens/"+admins.Status.Id, ""), 403, "only an admin")
	if listed := wantResponse(t, send(anns.Token, "GET /v1/tokens", ""), 200, anns.Status.Id); strings.Contains(listed, admins.Status.Id) {
		t.Errorf("ann sees the admin's token in %s", listed)
	}
	wantResponse(t, send(admins.Token, "GET /v1/tokens", ""), 200, anns.Status.Id)
	wantResponse(t, send(anns.Token, "GET /metrics", ""), 200, "borg_leader 0")
	for line, body := range map[string]string{
		"POST /v1/tokens": `{"kind": "api"}`, "POST /v1/users": `{"name": "admin"}`, "POST /v1/renew": "", "POST /v1/links": "", "GET /v1/backup": "",
	} {
		wantResponse(t, send(admins.Token, line, body), 403, "a token will not do")
	}
	parsed, err := identity.ParseToken(anns.Token)
	check(t, err)
	leader.replica.Load().view.Read(func(c *state.Cell) {
		for _, record := range c.Records() {
			if data, _ := proto.Marshal(record); bytes.Contains(data, parsed.Secret[:]) || bytes.Contains(data, []byte(anns.Token)) {
				t.Errorf("the token is stored in %v", record)
			}
		}
	})

	for _, end := range []func(id string) error{
		func(id string) error {
			_, err := asAnn.RevokeToken(ctx, &api.RevokeTokenRequest{Id: id})
			return err
		},
		func(string) error {
			_, err := asAdmin.RevokeUser(ctx, &api.RevokeUserRequest{Name: "ann"})
			return err
		},
	} {
		token := apiToken(t, asAnn, time.Hour)
		watch := send(token.Token, "GET /v1/jobs/watch", "")
		check(t, end(token.Status.Id))
		wantResponse(t, watch, 200, `{"error":{"code":"UNAUTHENTICATED"`)
		wantResponse(t, send(token.Token, "GET /v1/cell", ""), 401, "expired or was revoked")
	}

	// Whether it runs out before the watch begins or after, the watch ends.
	if brief := send(apiToken(t, asAdmin, 200*time.Millisecond).Token, "GET /v1/jobs/watch", ""); brief.StatusCode != http.StatusUnauthorized {
		wantResponse(t, brief, 200, `{"error":{"code":"UNAUTHENTICATED"`)
	}
}

func TestHTTPBelievesOnlyAnAPITokenOrACertificate(t *testing.T) {
	m := startMaster(t)
	admin := adminOf(t, m)
	asAdmin := api.NewMasterClient(m.connectionAs(admin))
	token := apiToken(t, asAdmin, time.Hour).Token
	forMetrics, err := asAdmin.CreateToken(t.Context(), &api.CreateTokenRequest{Kind: state.MetricsToken})
	check(t, err)
	for message, headers := range map[string][]string{
		"token create api": {"Cookie", "token=" + token},
		"kind is metrics":  {"Authorization", "Bearer " + forMetrics.Token},
		"write the header": {"Authorization", token},
		"copy it again":    {"Authorization", "Bearer " + token[:len(token)-2]},
	} {
		wantResponse(t, fetch(t, m, uncertified(m), "GET /v1/jobs", "", headers...), 401, message)
	}
	wantResponse(t, fetch(t, m, uncertified(m), "GET /v1/openapi.json", ""), 200, `"/v1/jobs/{owner}/{name}"`)
	wantResponse(t, fetch(t, m, uncertified(m), "POST /v1/login", strings.Repeat(" ", 20000)), 413, "limit of 16KiB")

	credentials, err := identity.LoadCredentials(m.AdminFile())
	check(t, err)
	keyring, err := credentials.Keyring()
	check(t, err)
	wantResponse(t, fetch(t, m, keyring.ToMaster(), "POST /v1/tokens", `{"kind": "api"}`), 200, `"user":"admin"`)
	wantResponse(t, fetch(t, m, keyring.ToMaster(), "GET /v1/backup", ""), 200, "")
	fromAnotherSite := fetch(t, m, keyring.ToMaster(), "POST /v1/tokens", `{"kind": "api"}`, "Origin", "https://example.com")
	if wantResponse(t, fromAnotherSite, 403, "other sites"); fromAnotherSite.Header.Get("Access-Control-Allow-Origin") != "" {
		t.Error("another site may read the answer")
	}
	_, err = asAdmin.CreateToken(t.Context(), &api.CreateTokenRequest{Kind: state.APIToken, Ttl: durationpb.New(366 * cell.Day)})
	wantCode(t, err, codes.InvalidArgument)
}

func TestGRPCTakesATokenAndHasReflectionAndHealth(t *testing.T) {
	leader := startMaster(t)
	follower, admin := startFollower(t, leader), adminOf(t, leader)
	token := apiToken(t, api.NewMasterClient(leader.connectionAs(admin)), time.Hour).Token
	connection, err := client.DialOne(follower.Address(), uncertified(follower))
	check(t, err)
	defer connection.Close()
	master, health := api.NewMasterClient(connection), grpc_health_v1.NewHealthClient(connection)
	bearing := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token)

	_, err = master.SetTeam(bearing, &api.SetTeamRequest{Name: "search"})
	check(t, err)
	_, err = master.AddUser(bearing, &api.AddUserRequest{Name: "ann"})
	wantCode(t, err, codes.PermissionDenied)
	_, err = master.Describe(metadata.NewOutgoingContext(t.Context(), speakingFor(admin, "")), &api.DescribeRequest{})
	wantCode(t, err, codes.Unauthenticated)

	reflect := func(ctx context.Context) (*grpc_reflection_v1.ServerReflectionResponse, error) {
		stream, err := grpc_reflection_v1.NewServerReflectionClient(connection).ServerReflectionInfo(ctx)
		check(t, err)
		_ = stream.Send(&grpc_reflection_v1.ServerReflectionRequest{ // Recv reports a refusal.
			MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: api.Master_ServiceDesc.ServiceName},
		})
		return stream.Recv()
	}
	_, err = reflect(t.Context())
	wantCode(t, err, codes.Unauthenticated)
	if reply, err := reflect(bearing); len(reply.GetFileDescriptorResponse().GetFileDescriptorProto()) < 2 {
		t.Errorf("reflection gives %v, %v", reply, err)
	}

	_, err = health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "other"})
	wantCode(t, err, codes.NotFound)
	watch, err := health.Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	check(t, err)
	awaitHealth := func(want grpc_health_v1.HealthCheckResponse_ServingStatus) {
		for reply := new(grpc_health_v1.HealthCheckResponse); reply.Status != want; {
			reply, err = watch.Recv()
			check(t, err)
		}
	}
	awaitHealth(grpc_health_v1.HealthCheckResponse_SERVING)
	check(t, leader.Close())
	awaitHealth(grpc_health_v1.HealthCheckResponse_NOT_SERVING)
}
