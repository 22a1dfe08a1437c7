package borglettest

import (
	"os"
	"path/filepath"
	"testing"
)

// ThreeGPUs is a script for NvidiaSMI that lists two devices of one model and one of another.
const ThreeGPUs = `[ "$*" = "--query-gpu=index,uuid,name --format=csv,noheader" ] || exit 2
echo "0, GPU-aa00, NVIDIA H100"; echo "1, GPU-ab11, NVIDIA H100"; echo "2, GPU-cc22, Tesla T4"`

// NvidiaSMI returns a folder for PATH in which nvidia-smi is that shell script.
func NvidiaSMI(t testing.TB, script string) string {
	t.Helper()
	dir := t.TempDir()
	Check(t, os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	return dir
}
