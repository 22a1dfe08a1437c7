// Package enrol makes the two calls by which a machine, real or simulated, joins a cell.
package enrol

import (
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/identity"
)

const (
	// patience is how long a master that does not answer is tried again.
	patience    = 5 * time.Second
	retryDelay  = 100 * time.Millisecond
	callTimeout = 30 * time.Second
)

// TokenVariable is the environment variable that stands in for --join.
const TokenVariable = "BORG_JOIN"

// ReadToken reads the value of --join: see identity.ReadToken.
func ReadToken(text string) (identity.Token, error) {
	if strings.TrimSpace(text) == "" {
		return identity.Token{}, errors.New("a token from `borgcfg token create machine` is needed")
	}
	return identity.ReadToken(text, os.Stdin)
}

// Error is a failed call, in words for an operator.
type Error struct {
	Code    codes.Code
	Message string
}

func (e *Error) Error() string { return e.Message }

// GRPCStatus keeps the call's code visible to package status.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

// Refused reports whether the cell does not accept the token or the key.
func (e *Error) Refused() bool {
	return e.Code == codes.PermissionDenied || e.Code == codes.Unauthenticated
}

// Certify makes a key and has it certified, over a connection made with token.ToMaster.
// It also returns the user who made the token.
func Certify(ctx context.Context, masters grpc.ClientConnInterface, token identity.Token, name string) (*identity.Credentials, string, error) {
	key, err := identity.NewKey()
	if err != nil {
		return nil, "", err
	}
	reply, err := call(ctx, api.NewEnrolmentClient(masters).Certify,
		&api.CertifyRequest{Token: token.String(), Name: name, PublicKey: key.Public})
	if err != nil {
		return nil, "", err
	}
	return &identity.Credentials{Masters: token.Masters, CA: reply.Ca, Certificate: reply.Certificate, Key: key.PEM}, reply.TokenCreator, nil
}

// Register admits the machine whose certificate the connection presents, which
// must be serving at the address already.
func Register(ctx context.Context, masters grpc.ClientConnInterface, request *api.RegisterRequest) (*api.RegisterReply, error) {
	return call(ctx, api.NewEnrolmentClient(masters).Register, request)
}

// Dismissal is the refusal in a reply that has one.
func Dismissal(reply *api.RegisterReply) *Error {
	return &Error{Code: codes.PermissionDenied, Message: "the cell has written off this machine's tasks, which are now stopped: " + reply.Dismissal}
}

// Address returns what to register for a listener. Advertise may be empty, or lack a port.
func Address(listener net.Listener, advertise string) string {
	if advertise == "" {
		return listener.Addr().String()
	}
	host, port, err := net.SplitHostPort(advertise)
	if err != nil {
		host = strings.Trim(advertise, "[]")
	}
	if port == "" || port == "0" {
		port = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	}
	return net.JoinHostPort(host, port)
}

func call[Request, Reply any](ctx context.Context, method func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for deadline := time.Now().Add(patience); ; {
		reply, err := method(ctx, request)
		if err == nil {
			return reply, nil
		}
		if status.Code(err) != codes.Unavailable || time.Now().After(deadline) {
			return reply, explain(status.Convert(err))
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryDelay):
		}
	}
}

func explain(cause *status.Status) *Error {
	err := &Error{Code: cause.Code(), Message: cause.Message()}
	switch {
	case err.Code == codes.Unavailable || err.Code == codes.DeadlineExceeded:
		err.Code = codes.Unavailable
		err.Message = "cannot reach the cell: " + err.Message
	case err.Refused():
		err.Message = "the cell refuses this machine: " + err.Message
	case err.Code == codes.AlreadyExists:
		err.Message = "the name is taken: " + err.Message
	}
	return err
}
