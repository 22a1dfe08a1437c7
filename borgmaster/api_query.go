package borgmaster

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
)

func (userAPI) Query(*api.QueryRequest, api.Master_QueryServer) error {
	return status.Error(codes.Unimplemented, "this master answers no queries")
}
