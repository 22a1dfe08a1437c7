package borgmaster

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/throttle"
	"borgcell/cell"
	"borgcell/cell/api"
)

// maxHeaderSize bounds the headers of an HTTP request or a gRPC call.
const maxHeaderSize = 64 << 10

// limitHTTP bounds what requests hold before anybody knows whose they are.
func (l *limits) limitHTTP(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > api.MaxMessageSize {
			refuseHTTP(w, http.StatusRequestEntityTooLarge, status.Errorf(codes.ResourceExhausted, "the request is over the limit of %s", cell.FormatSize(api.MaxMessageSize)))
			return
		}
		hold, err := l.browsers.Admit("the address " + throttle.Host(r.RemoteAddr))
		if err != nil {
			refuseHTTP(w, http.StatusTooManyRequests, err)
			return
		}
		defer hold.Close()
		if r.ContentLength < 0 {
			r.Body = chargedBody{http.MaxBytesReader(w, r.Body, api.MaxMessageSize), hold}
		} else if err := hold.Take(throttle.Bytes, r.ContentLength); err != nil {
			refuseHTTP(w, http.StatusTooManyRequests, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// refuseHTTP answers in the form of the JSON API's errors.
func refuseHTTP(w http.ResponseWriter, code int, refusal error) {
	if wait, busy := api.RetryAfter(refusal); busy {
		w.Header().Set("Retry-After", fmt.Sprint(int(wait.Seconds())+1))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(struct { // It fails only if the caller has gone.
		Code    codes.Code `json:"code"`
		Message string     `json:"message"`
	}{status.Code(refusal), status.Convert(refusal).Message()})
}

// chargedBody is a body whose length was not declared.
type chargedBody struct {
	io.ReadCloser
	hold *throttle.Hold
}

func (b chargedBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if refusal := b.hold.Take(throttle.Bytes, int64(n)); refusal != nil {
		return 0, refusal
	}
	return n, err
}
