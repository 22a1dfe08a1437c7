package borgmaster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

func (userAPI) SetQuota(ctx context.Context, request *api.SetQuotaRequest) (*api.QuotaStatus, error) {
	reply := &api.QuotaStatus{}
	return reply, callOf(ctx).write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		key, err := tx.SetQuota(request)
		if err == nil {
			proto.Merge(reply, views.Quota(tx.Cell, key, tx.Now()))
		}
		return err
	})
}

func (userAPI) ListQuotas(request *api.ListRequest, stream api.Master_ListQuotasServer) error {
	return list(stream.Context(), func(view *state.Cell) (quotas []*api.QuotaStatus, err error) {
		if request.Name != "" {
			_, err = view.FindOwner(request.Name)
		}
		for _, key := range view.Accounts() {
			if request.Name == "" || request.Name == key.Owner {
				quotas = append(quotas, views.Quota(view, key, time.Now()))
			}
		}
		return quotas, err
	}, func(page []*api.QuotaStatus) error { return stream.Send(&api.QuotaPage{Quotas: page}) })
}

func (userAPI) SetPool(ctx context.Context, request *api.SetPoolRequest) (*api.PoolStatus, error) {
	reply := &api.PoolStatus{}
	return reply, callOf(ctx).write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		err := tx.SetPool(request.Name, request.Owners)
		proto.Merge(reply, views.Pool(tx.Cell, request.Name))
		return err
	})
}

func (userAPI) ListPools(request *api.ListRequest, stream api.Master_ListPoolsServer) error {
	return list(stream.Context(), func(view *state.Cell) ([]*api.PoolStatus, error) {
		return named("pool", request.Name, view.Pools(), func(name string) string { return name }, func(name string) *api.PoolStatus { return views.Pool(view, name) })
	}, func(page []*api.PoolStatus) error { return stream.Send(&api.PoolPage{Pools: page}) })
}

func (userAPI) ListAllocs(request *api.ListRequest, stream api.Master_ListAllocsServer) error {
	var names []string
	var err error
	if request.Name != "" {
		names, err = callOf(stream.Context()).jobNames(request.Name)
	}
	if err != nil {
		return err
	}
	return list(stream.Context(), func(view *state.Cell) (allocs []*api.AllocStatus, err error) {
		sets, err := findJobs(view, names)
		sets = slices.DeleteFunc(sets, func(job *state.Job) bool { return job.Spec.Kind != cell.JobSpec_ALLOC_SET })
		if err == nil && names != nil && len(sets) == 0 {
			err = status.Errorf(codes.InvalidArgument, "%s is not an alloc set", names[0])
		}
		slices.SortFunc(sets, func(a, b *state.Job) int { return cmp.Compare(a.Name, b.Name) })
		for _, set := range sets {
			for index := range allTasks(set).end {
				if alloc := views.Alloc(view, set, index); alloc.State != "" {
					allocs = append(allocs, alloc)
				}
			}
		}
		return allocs, err
	}, func(page []*api.AllocStatus) error { return stream.Send(&api.AllocPage{Allocs: page}) })
}
