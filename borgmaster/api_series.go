package borgmaster

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
)

func (userAPI) ReadSeries(context.Context, *api.SeriesRequest) (*api.Series, error) {
	return nil, status.Error(codes.Unimplemented, "this master keeps no series")
}

func (userAPI) ListCharges(context.Context, *api.ChargesRequest) (*api.Charges, error) {
	return nil, status.Error(codes.Unimplemented, "this master keeps no charges")
}
