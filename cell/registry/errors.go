package registry

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// Outage is a failure that may pass by itself.
type Outage struct{ error }

func outage(format string, args ...any) error { return Outage{fmt.Errorf(format, args...)} }

// explain quotes no body that the server sent: users choose the address, and must not read through the cell what they could not reach.
func (r *Repository) explain(err error) error {
	host := r.reference.Context().RegistryStr()
	answer, answered := errors.AsType[*transport.Error](err)
	untrusted, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	broken, isBroken := errors.AsType[*net.OpError](err)
	refused, isRefused := errors.AsType[refusal](err)
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	_, isCall := errors.AsType[*url.Error](err)
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case isUntrusted: // A slow handshake has the library try plain HTTP too, and report both.
		return fmt.Errorf("the certificate of %s is not trusted: %w", host, untrusted.Err)
	case answered:
		return r.explainStatus(host, answer.StatusCode)
	case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded):
		return outage("%s does not answer", host)
	case isRefused && refused != errPlainHTTP: // That one may only be the library's second try, after TLS has failed.
		return fmt.Errorf("%s is refused: %w", host, refused)
	case tooLarge:
		return fmt.Errorf("what %s sends is too large for a manifest", host)
	case isCall && strings.Contains(err.Error(), "SSRF protection"): // The library has no type for it.
		return fmt.Errorf("%s redirects to another host by a private address: it must use a name", host)
	case isBroken:
		return outage("%s cannot be reached: %w", host, broken.Err)
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		return outage("%s hung up", host)
	case errors.Is(err, errPlainHTTP) || errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf("%s speaks plain HTTP, or redirects to it: %w", host, errPlainHTTP)
	case isCall:
		return outage("%s does not answer as a registry does", host)
	}
	if _, garbled := errors.AsType[*json.SyntaxError](err); garbled {
		return fmt.Errorf("what %s sends is not an image", host)
	}
	return fmt.Errorf("%.300s", err.Error())
}

func (r *Repository) explainStatus(host string, status int) error {
	switch denied := status == http.StatusUnauthorized || status == http.StatusForbidden; {
	case denied && r.hasLogin:
		return fmt.Errorf("%s refuses the login in image_secret, or has no such image", host)
	case denied:
		return fmt.Errorf("%s has no such image, or wants a login: name a secret with USER:PASSWORD in image_secret", host)
	case status == http.StatusNotFound:
		return fmt.Errorf("%s does not have it", host)
	case status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || status >= http.StatusInternalServerError:
		return outage("%s answers %d %s", host, status, http.StatusText(status))
	}
	return fmt.Errorf("%s answers %d %s", host, status, http.StatusText(status))
}
