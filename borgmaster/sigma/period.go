package sigma

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
)

// moment reads a parameter that is a time in the browser's zone, or a duration before now. It returns nil if there is none.
func (v *visit) moment(name string) (*timestamppb.Timestamp, error) {
	text := v.param(name)
	if text == "" {
		return nil, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, v.zone); err == nil {
			return timestamppb.New(at), nil
		}
	}
	if before, err := cell.ParseDuration(text); err == nil {
		return timestamppb.New(time.Now().Add(-before)), nil
	}
	return nil, status.Errorf(codes.InvalidArgument, "%s is %q: write how long ago, such as 2h or 7d, or a time, such as 2027-01-31 22:00", name, text)
}

// period reads since and until, either of which may be nil.
func (v *visit) period() (since, until *timestamppb.Timestamp, err error) {
	if since, err = v.moment("since"); err == nil {
		until, err = v.moment("until")
	}
	return since, until, err
}
