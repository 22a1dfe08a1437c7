//go:build linux

package gpus

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"borgcell/borglet/borglettest"
)

func TestFind(t *testing.T) {
	const three = borglettest.ThreeGPUs
	for name, c := range map[string]struct {
		script  string
		visible *string
		count   *int
		model   string

		wantIDs, wantModel, wantSaid string
	}{
		"no program":               {},
		"mixed models":             {script: three, wantIDs: "GPU-aa00 GPU-ab11 GPU-cc22", wantModel: "mixed", wantSaid: "NVIDIA H100, Tesla T4"},
		"a part of the host":       {script: three, visible: new("1,GPU-aa"), wantIDs: "GPU-ab11 GPU-aa00", wantModel: "NVIDIA H100"},
		"none of the host":         {script: three, visible: new("")},
		"an ambiguous entry":       {script: three, visible: new("2,GPU-a,0"), wantIDs: "GPU-cc22", wantModel: "Tesla T4", wantSaid: "entry=GPU-a"},
		"a repeated entry":         {script: three, visible: new("2,GPU-cc22"), wantIDs: "GPU-cc22", wantModel: "Tesla T4", wantSaid: "entry=GPU-cc22"},
		"fewer than measured":      {script: three, count: new(2), model: "H", wantIDs: "GPU-aa00 GPU-ab11", wantModel: "H"},
		"a model of nothing":       {script: three, count: new(0), model: "H", wantSaid: "offers no GPU"},
		"unmeasured":               {count: new(2), wantIDs: "0 1"},
		"unmeasured and limited":   {count: new(2), visible: new("4,5,6"), wantIDs: "4 5"},
		"more than it may use":     {script: three, count: new(2), visible: new("1"), wantSaid: "offer 2 GPUs, and CUDA_VISIBLE_DEVICES allows 1"},
		"a failure":                {script: "echo no driver; exit 9", wantSaid: "no driver"},
		"output that is not a CSV": {script: "echo No devices were found", wantSaid: "not a device"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("PATH", "")
			if c.script != "" {
				t.Setenv("PATH", borglettest.NvidiaSMI(t, c.script))
			}
			if t.Setenv(VisibleVariable, ""); c.visible == nil {
				borglettest.Check(t, os.Unsetenv(VisibleVariable))
			} else {
				t.Setenv(VisibleVariable, *c.visible)
			}
			var said strings.Builder
			set, err := Find(t.Context(), c.count, c.model, slog.New(slog.NewTextHandler(&said, nil)))
			if err != nil {
				said.WriteString(err.Error())
			} else if set.OnHost != (name != "no program") {
				t.Errorf("OnHost is %v", set.OnHost)
			}
			if strings.Join(set.IDs, " ") != c.wantIDs || set.Model != c.wantModel {
				t.Errorf("found %+v", set)
			}
			if !strings.Contains(said.String(), c.wantSaid) || c.wantSaid == "" && said.Len() > 0 {
				t.Errorf("it said %q, want %q", &said, c.wantSaid)
			}
		})
	}
}

func TestAProgramThatHangsIsGivenUpOn(t *testing.T) {
	t.Setenv("PATH", borglettest.NvidiaSMI(t, "exec sleep 30")+":"+os.Getenv("PATH"))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if devices, err := measure(ctx); err == nil {
		t.Errorf("got %v", devices)
	}
}
