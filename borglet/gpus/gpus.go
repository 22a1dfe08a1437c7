// Package gpus finds the NVIDIA devices that a borglet offers to tasks.
package gpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"borgcell/cell"
)

const (
	// VisibleVariable limits a CUDA program to the devices that it lists.
	VisibleVariable = "CUDA_VISIBLE_DEVICES"
	// mixedModel names none of the models, so that no constraint on one matches a machine that may hand out another.
	mixedModel = "mixed"
)

// Set is a borglet's devices.
type Set struct {
	// IDs holds CUDA's name for each, in the order by which placements number them.
	IDs   []string
	Model string
	// OnHost means that the host may have devices, offered or not, of which a task must see only its own.
	OnHost bool
	// HostMinors are the N of each /dev/nvidiaN, offered or not. It is empty if those of IDs are not known.
	HostMinors []uint32
	// minors goes with IDs.
	minors []uint32
}

// Find measures the devices that this process may use. A count that is not nil, and a model that is not empty, replace what is measured.
func Find(ctx context.Context, count *int, model string, log *slog.Logger) (Set, error) {
	devices, err := measure(ctx)
	hasDriver := !errors.Is(err, exec.ErrNotFound)
	if err != nil && hasDriver {
		log.Warn("could not measure the GPUs, and takes it that there are none", "error", err)
	}
	onHost := devices
	list, limited := os.LookupEnv(VisibleVariable)
	visible := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
	if limited && len(devices) > 0 {
		devices = choose(devices, visible, log)
	}
	wanted := *cmp.Or(count, new(min(len(devices), cell.MaxGPUs)))
	devices = devices[:min(len(devices), wanted)]

	set := Set{OnHost: hasDriver || limited || wanted > 0}
	switch {
	case wanted == len(devices):
		for _, d := range devices {
			set.IDs = append(set.IDs, d.uuid)
		}
	case !limited:
		for number := range wanted {
			set.IDs = append(set.IDs, strconv.Itoa(number))
		}
	case wanted <= len(visible):
		set.IDs = visible[:wanted]
	default:
		return Set{}, fmt.Errorf("the machine is to offer %s, and %s allows %d", cell.Count(wanted, "GPU"), VisibleVariable, len(visible))
	}
	switch {
	case model == "":
		set.Model = modelOf(devices, log)
	case wanted > 0:
		set.Model = model
	default:
		log.Warn("a GPU model was given, but the machine offers no GPU", "model", model)
	}
	set.findMinors(onHost)
	return set, nil
}

// choose reads the list as CUDA does: each entry is a number or the start of a UUID, and one that names no single new device ends it.
func choose(devices []device, visible []string, log *slog.Logger) (chosen []device) {
	for _, entry := range visible {
		named := slices.DeleteFunc(slices.Clone(devices), func(d device) bool { return d.number != entry && !strings.HasPrefix(d.uuid, entry) })
		if len(named) != 1 || slices.Contains(chosen, named[0]) {
			log.Warn(VisibleVariable+" counts only up to an entry that names no further GPU", "entry", entry)
			break
		}
		chosen = append(chosen, named[0])
	}
	return chosen
}

func modelOf(devices []device, log *slog.Logger) string {
	var models []string
	for _, d := range devices {
		if !slices.Contains(models, d.model) {
			models = append(models, d.model)
		}
	}
	if len(models) > 1 {
		log.Warn("the GPUs are of mixed models: to tell them apart, run a borglet for each with its own "+VisibleVariable, "models", strings.Join(models, ", "))
		return mixedModel
	}
	return cmp.Or(models...)
}
