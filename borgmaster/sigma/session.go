package sigma

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
)

const (
	sessionHeader = "Sigma-Session"
	linkHeader    = "Sigma-Link"
	zoneHeader    = "Sigma-Zone"
)

// sessionMethods is all that a session can reach, whatever its user may do.
var sessionMethods = map[string]bool{
	api.Master_Describe_FullMethodName:      true,
	api.Master_DescribeDrain_FullMethodName: true,
	api.Master_EndSession_FullMethodName:    true,
	api.Master_Health_FullMethodName:        true,
	api.Master_ListEvents_FullMethodName:    true,
	api.Master_Logs_FullMethodName:          true,
	api.Master_Query_FullMethodName:         true,
	api.Master_ReadSeries_FullMethodName:    true,
	api.Master_Why_FullMethodName:           true,
}

// lookOnly is a connection that refuses all other methods.
type lookOnly struct{ connection grpc.ClientConnInterface }

var errLookOnly = status.Error(codes.PermissionDenied, "a browser's session can only look")

func (c lookOnly) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	if !sessionMethods[method] {
		return errLookOnly
	}
	return c.connection.Invoke(ctx, method, request, reply, options...)
}

func (c lookOnly) NewStream(ctx context.Context, stream *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if !sessionMethods[method] {
		return nil, errLookOnly
	}
	return c.connection.NewStream(ctx, stream, method, options...)
}

func (s server) connect(r *http.Request) (master api.MasterClient, sessionID string, err error) {
	connection, id, err := s.cell.AsSession(r.Context(), r.Header.Get(sessionHeader))
	return api.NewMasterClient(lookOnly{connection}), id, err
}

// serveLogin has the shell spend the link only if the user opened it, by typing or through another program.
// A page that sends the browser here would be logging it in as whoever made the link.
func serveLogin(w http.ResponseWriter, r *http.Request) {
	login := "foreign"
	if r.Header.Get("Sec-Fetch-Site") == "none" {
		login = "own"
	}
	serveShell(w, http.StatusOK, login)
}

func (s server) openSession(w http.ResponseWriter, r *http.Request) {
	reply, err := api.NewMasterClient(s.cell.AsStranger()).OpenSession(r.Context(), &api.OpenSessionRequest{Link: r.Header.Get(linkHeader), Key: rand.Text()})
	if err != nil {
		refuse(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]string{ // Only the browser can have gone.
		"session": reply.Session, "user": s.userOf(r.Context(), reply.Session), "before": s.userOf(r.Context(), r.Header.Get(sessionHeader)),
	})
}

// userOf returns "" if the session is not open.
func (s server) userOf(ctx context.Context, session string) string {
	connection, _, err := s.cell.AsSession(ctx, session)
	if err != nil {
		return ""
	}
	described, _ := api.NewMasterClient(connection).Describe(ctx, &api.DescribeRequest{})
	return described.GetUser()
}

func (s server) endSession(w http.ResponseWriter, r *http.Request) {
	master, id, err := s.connect(r)
	if err == nil {
		_, err = master.EndSession(r.Context(), &api.EndSessionRequest{RequestId: rand.Text(), Id: id})
	}
	if err != nil {
		refuse(w, err)
	}
}

func refuse(w http.ResponseWriter, err error) { http.Error(w, messageOf(err), httpStatusOf(err)) }

func httpStatusOf(err error) int { return runtime.HTTPStatusFromCode(status.Code(err)) }

func messageOf(err error) string {
	if status.Code(err) == codes.DeadlineExceeded {
		return "the cell did not answer in time"
	}
	return status.Convert(err).Message()
}
