package workload

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"borgcell/cell"
	"borgcell/cmd/fauxmaster/internal/tracefile"
)

var (
	nodeColumns = []string{"sn", "cpu_milli", "memory_mib", "gpu", "model"}
	podLayout   = tracefile.Layout{
		Columns:  []string{"name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "gpu_spec", "qos", "pod_phase", "creation_time", "deletion_time", "scheduled_time"},
		Optional: 6,
	}
)

// ReadOpenB reads Alibaba's lists of nodes and pods. Each pod is a batch job of one task, and its times are left out.
func ReadOpenB(nodes, pods string) (*Trace, error) {
	const cpu, memory, gpus, model, gpuShare, models = 1, 2, 3, 4, 4, 5
	resources := func(row *tracefile.Row) *cell.Resources {
		return &cell.Resources{CpuMillis: scaled(row.Number(cpu), 1), RamBytes: scaled(row.Number(memory), cell.MiB), GpuMillis: scaled(row.Number(gpus), cell.WholeGPU)}
	}
	trace := &Trace{}
	if err := tracefile.Read(nodes, nodeColumns, func(row *tracefile.Row) {
		trace.Machines = append(trace.Machines, &cell.MachineInfo{Capacity: resources(row), GpuModel: row.Text(model)})
	}); err != nil {
		return nil, err
	}
	return trace, podLayout.Read(pods, func(row *tracefile.Row) {
		spec := &cell.JobSpec{Kind: cell.JobSpec_BATCH, Resources: resources(row), Constraints: modelConstraints(row.Text(models))}
		switch count, share := row.Number(gpus), row.Number(gpuShare); {
		case count > 0 && share > cell.WholeGPU || count > 1 && share < cell.WholeGPU:
			row.Reject(errors.New("gpu_milli must be 1000, or less in a pod with one GPU"))
		case count == 1:
			spec.Resources.GpuMillis = scaled(share, 1)
		}
		spec, err := newSpec(spec)
		row.Reject(err)
		trace.Jobs = append(trace.Jobs, Job{Spec: spec})
	})
}

func modelConstraints(list string) []string {
	if list == "" {
		return nil
	}
	models := slices.Compact(slices.Sorted(strings.SplitSeq(list, "|")))
	for i, model := range models {
		models[i] = strconv.Quote(model)
	}
	return []string{fmt.Sprintf("machine.gpu_model in [%s]", strings.Join(models, ", "))}
}
