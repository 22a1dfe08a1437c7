//go:build linux

package testbed

import (
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
)

// Build runs `go build` in root, with the race detector if this program has it, and leaves the programs in bin.
func Build(root, bin string, flagsAndPackages ...string) error {
	args := []string{"build", "-ldflags=-w", "-o", bin + "/"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	build := exec.Command("go", append(args, flagsAndPackages...)...)
	build.Dir, build.Stderr = root, os.Stderr
	return build.Run()
}
