package borgmaster

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
)

const healthWatchInterval = time.Second

// healthCheckAPI is gRPC's standard health service. Like /healthz it is open to all, and is answered without a majority.
type healthCheckAPI struct {
	grpc_health_v1.UnimplementedHealthServer
	master *Master
}

// unguarded holds its methods.
var unguarded = map[string]bool{
	grpc_health_v1.Health_Check_FullMethodName: true,
	grpc_health_v1.Health_List_FullMethodName:  true,
	grpc_health_v1.Health_Watch_FullMethodName: true,
}

// inTouch reports whether this master can give current answers, and the others can reach it.
func (m *Master) inTouch(ctx context.Context) bool {
	r := m.replica.Load()
	return r.barrier(ctx) == nil && r.outOfReach() == ""
}

func (h healthCheckAPI) statusOf(ctx context.Context, service string) *grpc_health_v1.HealthCheckResponse {
	reply := &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}
	if service != "" && service != api.Master_ServiceDesc.ServiceName {
		reply.Status = grpc_health_v1.HealthCheckResponse_SERVICE_UNKNOWN
	} else if h.master.inTouch(ctx) {
		reply.Status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	return reply
}

func (h healthCheckAPI) Check(ctx context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	reply := h.statusOf(ctx, request.Service)
	if reply.Status == grpc_health_v1.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, status.Errorf(codes.NotFound, "name no service, or %s", api.Master_ServiceDesc.ServiceName)
	}
	return reply, nil
}

func (h healthCheckAPI) List(ctx context.Context, _ *grpc_health_v1.HealthListRequest) (*grpc_health_v1.HealthListResponse, error) {
	reply := h.statusOf(ctx, "")
	return &grpc_health_v1.HealthListResponse{Statuses: map[string]*grpc_health_v1.HealthCheckResponse{"": reply, api.Master_ServiceDesc.ServiceName: reply}}, nil
}

func (h healthCheckAPI) Watch(request *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	for last := grpc_health_v1.HealthCheckResponse_UNKNOWN; ; {
		if reply := h.statusOf(stream.Context(), request.Service); reply.Status != last {
			if err := stream.Send(reply); err != nil {
				return err
			}
			last = reply.Status
		}
		if !pause(stream.Context(), healthWatchInterval) {
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}

// serveHealth is open to all, since load balancers hold no credentials. It tells them one bit.
func (m *Master) serveHealth(w http.ResponseWriter, r *http.Request) {
	if !m.inTouch(r.Context()) {
		http.Error(w, "out of touch with the other masters", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
