package gpus

import (
	"os"
	"path/filepath"
)

// Where CUDA's own images look for the driver.
const (
	LibraryDir = "/usr/local/nvidia/lib64"
	ProgramDir = "/usr/local/nvidia/bin"
)

var (
	libraryDirs  = []string{"usr/lib/*-linux-gnu", "usr/lib64", "usr/lib"}
	libraryNames = []string{"libcuda.so*", "libcudadebugger.so*", "libnvcuvid.so*", "libnvoptix.so*", "libnvidia-*.so*"}
)

// DriverFiles returns what an image cannot bring, since it must match the kernel: each path under root, by its place in a container.
// All devices are among them. The cgroup decides which a task can open, as it does for any other.
func DriverFiles(root string) map[string]string {
	files := map[string]string{}
	add := func(pattern, dir string) {
		paths, _ := filepath.Glob(filepath.Join(root, pattern))
		for _, path := range paths {
			target := filepath.Join(dir, filepath.Base(path))
			if _, err := os.Stat(path); err == nil && files[target] == "" {
				files[target] = path
			}
		}
	}
	add("dev/nvidia*", "/dev")
	for _, dir := range libraryDirs {
		for _, name := range libraryNames {
			add(filepath.Join(dir, name), LibraryDir)
		}
	}
	add("usr/bin/nvidia-smi", ProgramDir)
	return files
}
