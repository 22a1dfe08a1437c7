package keeper

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"borgcell/borglet/isolate"
)

// A launch's record is a file of JSON lines, of which the last whole one counts.
// The first is written before the fork, and is the claim that makes a launch happen
// at most once. It is never synced: it has only to outlast processes, since a
// reboot ends every placement.
const recordName = "process.json"

type record struct {
	Process
	// Boot and StartTicks tell the process from a later one with the same pid.
	Boot       string `json:"boot"`
	StartTicks uint64 `json:"start_ticks,omitempty"`
	Limit      Limit  `json:"limit,omitzero"`
	// Compartment holds the processes of a part, or those of a task that are not its sidecars'.
	Compartment *isolate.Cgroup `json:"compartment,omitempty"`
	Sidecars    []Sidecar       `json:"sidecars,omitempty"`
	// Views are those of the sidecars, and ContainerDir is where the guests of a container work.
	Views        []View `json:"views,omitempty"`
	ContainerDir string `json:"container_dir,omitempty"`
	// Held is set until the main process of a launch with sidecars is about to be started.
	Held bool `json:"held,omitempty"`
	// Starting is the bundle of a container, while the main process is still its runtime.
	Starting   string         `json:"starting,omitempty"`
	StopSignal syscall.Signal `json:"stop_signal,omitempty"`
	ImageEnv   []string       `json:"image_env,omitempty"`
}

// readRecord fails with fs.ErrNotExist if the launch was never claimed.
func readRecord(dir string) (record, error) {
	data, err := os.ReadFile(filepath.Join(dir, recordName))
	if err == nil && len(data) == 0 { // A keeper was killed between creating the file and writing to it.
		return record{}, fs.ErrNotExist
	}
	var last record
	for line := range bytes.Lines(data) {
		var next record
		if json.Unmarshal(line, &next) == nil {
			last = next
		}
	}
	return last, err
}

func (r record) write(dir string) error {
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, recordName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(line, '\n'))
	return errors.Join(err, file.Close())
}

// Recorded returns what a keeper, perhaps of an earlier boot, wrote down about a launch.
func (f Folders) Recorded(key Key) Process {
	found, _ := readRecord(f.Launch(key)) // No record reads as nothing known.
	return found.Process
}

// BootID returns a string that changes when the machine reboots.
func BootID() (string, error) {
	data, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("reading the boot id: %w", err)
	}
	return strings.TrimSpace(string(data)), nil
}
