package sigma

import (
	"borgcell/cell"
	"borgcell/cell/api"
)

// An allowance is what an owner asks for of one resource, against any grant.
type allowance struct {
	// Granted is empty if the resource is not limited.
	Asked, Granted string
	Meter          meter
}

// allowances returns those of CPU, memory, disk and GPUs.
func allowances(quota *api.QuotaStatus) (all [cell.Dimensions]allowance) {
	limits := quota.Granted
	if limits == nil {
		limits = &cell.Limits{}
	}
	for d, limit := range [cell.Dimensions]*int64{limits.CpuMillis, limits.RamBytes, limits.DiskBytes, limits.GpuMillis} {
		asked := quota.Used.Amount()[d]
		if asked > 0 || limit != nil {
			all[d].Asked = formatAmount(cell.Dimension(d), asked)
		}
		if limit != nil {
			all[d].Granted, all[d].Meter = formatAmount(cell.Dimension(d), *limit), newMeter(asked, 0, *limit)
		}
	}
	return all
}

func shareMeter(share float64) meter { return meter{Used: hundredths(min(share, 1))} }

func quotaPage(v *visit) (page, error) {
	const mostTeams = 200
	owner := v.param("owner")
	content := struct {
		Quotas *part[listing[*api.QuotaStatus]]
		Teams  *part[listing[*api.TeamStatus]]
		Pools  *part[listing[*api.PoolStatus]]
		Usage  *part[usageCharts]
	}{
		Quotas: loadList[api.QuotaStatus](v, v.paged(&api.QueryRequest{Kind: "quotas", Where: filter{}.and("owner == ?", owner).String(), Count: true})),
		Teams:  loadList[api.TeamStatus](v, &api.QueryRequest{Kind: "teams", Where: filter{}.and("name == ? || ? in members", owner).String(), Sort: "-batch_share", Limit: mostTeams}),
		Pools:  loadList[api.PoolStatus](v, &api.QueryRequest{Kind: "pools"}),
	}
	if owner != "" {
		content.Usage = v.loadUsage(&api.SeriesRequest{Owner: owner})
	}
	return page{Template: "quota", Title: "Quota and shares", Tab: "quota", Content: content}, nil
}
