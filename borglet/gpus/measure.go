package gpus

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// measureTimeout allows for a driver that has to wake every device first.
const measureTimeout = 15 * time.Second

type device struct{ number, uuid, model string }

// measure lists all of the host's devices: nvidia-smi takes no notice of VisibleVariable.
func measure(ctx context.Context) ([]device, error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader")
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr = &stdout, &stderr
	// In a wedged driver the program outlasts even SIGKILL, so it may have to be left behind.
	done := make(chan error, 1)
	go func() { done <- command.Run() }()
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("nvidia-smi did not answer: %w", ctx.Err())
	case err := <-done:
		if err != nil {
			return nil, fmt.Errorf("nvidia-smi: %w: %.200s", err, strings.TrimSpace(stdout.String()+stderr.String()))
		}
	}
	return parse(strings.ToValidUTF8(stdout.String(), "\uFFFD"))
}

func parse(table string) (devices []device, err error) {
	for line := range strings.Lines(strings.TrimSpace(table)) {
		fields := strings.SplitN(strings.TrimSpace(line), ", ", 3)
		if len(fields) != 3 || !strings.HasPrefix(fields[1], "GPU-") {
			return nil, fmt.Errorf("nvidia-smi printed %.200q, which is not a device", line)
		}
		devices = append(devices, device{number: fields[0], uuid: fields[1], model: fields[2]})
	}
	return devices, nil
}
