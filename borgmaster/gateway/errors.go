package gateway

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
)

func noRoute(r *http.Request, httpStatus int) error {
	const hint = "A job is at /v1/jobs/OWNER/NAME, and /v1/openapi.json has every route"
	err := status.Errorf(codes.NotFound, "there is no route %s. %s", r.URL.Path, hint)
	if httpStatus == http.StatusMethodNotAllowed {
		err = status.Errorf(codes.Unimplemented, "%s takes no %s. %s", r.URL.Path, r.Method, hint)
	}
	return &runtime.HTTPStatusError{HTTPStatus: httpStatus, Err: err}
}

// Refuse answers a request with an error that has a gRPC code.
func Refuse(w http.ResponseWriter, err error) {
	httpStatus := runtime.HTTPStatusFromCode(status.Code(err))
	if chosen, ok := errors.AsType[*runtime.HTTPStatusError](err); ok {
		httpStatus = chosen.HTTPStatus
	}
	header := w.Header()
	switch status.Code(err) {
	case codes.FailedPrecondition: // The request is sound, and the state of the cell is in its way.
		httpStatus = http.StatusConflict
	case codes.Unauthenticated:
		header.Set("WWW-Authenticate", "Bearer")
	case codes.Unavailable:
		header.Set("Retry-After", "1")
	}
	if wait, busy := api.RetryAfter(err); busy {
		httpStatus = http.StatusTooManyRequests
		header.Set("Retry-After", strconv.Itoa(int(wait.Seconds())+1))
	}
	header.Set("Content-Type", jsonType)
	w.WriteHeader(httpStatus)
	_, _ = w.Write(describeError(err)) // The caller has gone.
}

// flagsAsFields puts what a caller can send in the place of the flags of borgcfg that the master recommends.
var flagsAsFields = strings.NewReplacer("with --yes", "with allow_disruption=true", "use --replace", "use replace=true")

func describeError(err error) []byte {
	if chosen, ok := errors.AsType[*runtime.HTTPStatusError](err); ok {
		err = chosen.Err
	}
	type description struct {
		Code    string `json:"code"`
		Message string `json:"message"`
	}
	s := status.Convert(err)
	data, _ := json.Marshal(map[string]description{"error": {code.Code(s.Code()).String(), flagsAsFields.Replace(s.Message())}}) // Strings always can be.
	return append(data, '\n')
}
