package api

import (
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

// Busy is the refusal of a call that did nothing, and may pass after a wait. Unlike that of a quota, it has a RetryInfo.
func Busy(wait time.Duration, message string) error {
	refusal, _ := status.New(codes.ResourceExhausted, message).WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)}) // It fails only for OK.
	return refusal.Err()
}

// RetryAfter returns the wait of an error from Busy.
func RetryAfter(err error) (wait time.Duration, busy bool) {
	if status.Code(err) == codes.ResourceExhausted {
		for _, detail := range status.Convert(err).Details() {
			if retry, ok := detail.(*errdetails.RetryInfo); ok {
				return retry.RetryDelay.AsDuration(), true
			}
		}
	}
	return 0, false
}
