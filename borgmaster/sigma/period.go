package sigma

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
)

// moment reads a parameter as borgcfg reads --since, in the browser's zone. It returns nil if there is none.
func (v *visit) moment(name string) (*timestamppb.Timestamp, error) {
	text := v.param(name)
	if text == "" {
		return nil, nil
	}
	at, err := cell.ParseMoment(text, time.Now().In(v.zone))
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "%s: %v", name, err)
	}
	return timestamppb.New(at), nil
}

// period reads since and until, either of which may be nil.
func (v *visit) period() (since, until *timestamppb.Timestamp, err error) {
	if since, err = v.moment("since"); err == nil {
		until, err = v.moment("until")
	}
	return since, until, err
}
