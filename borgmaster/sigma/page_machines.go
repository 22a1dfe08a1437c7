package sigma

import "borgcell/cell/api"

func machinesPage(v *visit) (page, error) {
	where := v.param("where")
	return page{Template: "machines", Title: "Machines", Tab: "machines", Content: struct {
		Fleet    *part[fleet]
		Machines *part[listing[*api.MachineStatus]]
	}{v.loadFleet(where), loadList[api.MachineStatus](v, v.paged(&api.QueryRequest{Kind: "machines", Where: where, Sort: v.param("sort"), Count: true}))}}, nil
}

func machinePage(v *visit) (page, error) {
	name := v.PathValue("name")
	machine := loadOne[api.MachineStatus](v, "machines", name)
	content := struct {
		Machine *api.MachineStatus
		Drain   *part[*api.DrainReply]
		Tasks   *part[listing[*api.TaskStatus]]
		Usage   *part[usageCharts]
		Events  *part[listing[*api.EventStatus]]
	}{
		Usage: v.loadUsage(&api.SeriesRequest{Machine: name}), Events: v.loadEvents(&api.ListEventsRequest{Machine: name, Limit: recentEvents}),
		Drain: load(v, func() (*api.DrainReply, error) {
			return v.master.DescribeDrain(v.ctx, &api.DescribeDrainRequest{Machines: []string{name}})
		}),
		Tasks: loadList[api.TaskStatus](v, v.paged(&api.QueryRequest{Kind: "tasks", Name: "@" + name, Sort: v.param("sort"), Limit: tasksPerPage, Count: true})),
	}
	var err error
	content.Machine, err = machine.await()
	return page{Template: "machine", Title: name, Tab: "machines", Content: content}, err
}
