package borgmaster

import (
	"io"
	"net/http"

	"borgcell/borgmaster/gateway"
	"borgcell/borgmaster/throttle"
	"borgcell/cell/api"
)

// maxHeaderSize bounds the headers of an HTTP request or a gRPC call.
const maxHeaderSize = 64 << 10

// limitHTTP bounds what requests hold before anybody knows whose they are.
func (l *limits) limitHTTP(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > api.MaxMessageSize {
			gateway.Refuse(w, gateway.TooLarge(api.MaxMessageSize))
			return
		}
		hold, err := l.browsers.Admit("the address " + throttle.Host(r.RemoteAddr))
		if err != nil {
			gateway.Refuse(w, err)
			return
		}
		defer hold.Close()
		if r.ContentLength < 0 {
			r.Body = chargedBody{http.MaxBytesReader(w, r.Body, api.MaxMessageSize), hold}
		} else if err := hold.Take(throttle.Bytes, r.ContentLength); err != nil {
			gateway.Refuse(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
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
