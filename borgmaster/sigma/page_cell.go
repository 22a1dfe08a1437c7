package sigma

import "borgcell/cell/api"

func cellPage(v *visit) (page, error) {
	health := load(v, func() (*api.CellHealth, error) { return v.master.Health(v.ctx, &api.HealthRequest{}) })
	content := struct {
		Health *api.CellHealth
		Usage  *part[usageCharts]
		Fleet  *part[fleet]
	}{Usage: v.loadUsage(&api.SeriesRequest{}), Fleet: v.loadFleet("")}
	var err error
	content.Health, err = health.await()
	return page{Template: "cell", Title: "Cell", Tab: "cell", Content: content}, err
}
