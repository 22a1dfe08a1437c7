package keeper

import (
	"path/filepath"
	"strings"
	"syscall"
)

// What a bundle holds, beside a link to each layer that is named for its place from the top: 0, 1, ...
const (
	// UpperDir takes what a container writes in its image's file system.
	UpperDir = "upper"
	// TaskDir is where a container finds its task's folder.
	TaskDir = "/task"
)

// Container has a command run in an image.
type Container struct {
	// Runtime is the path of runc or crun.
	Runtime string
	// Bundle is a folder that only root can enter, made for this launch.
	Bundle string
	Layers int
	// Dir is the working folder inside.
	Dir string
	// Env is the part of the command's that the image is behind, and so holds no secret.
	Env []string
	// Binds are what it sees of the machine, beside its task's folder.
	Binds []Bind
	// StopSignal, unless zero, takes the place of SIGTERM.
	StopSignal syscall.Signal
}

// Bind shows a path of the machine inside a container. No task may be able to replace any part of Source.
type Bind struct {
	Source, Target string
	ReadOnly       bool
}

// IsCrun tells the two runtimes apart by name. Any other is taken to have the flags of runc.
func IsCrun(runtime string) bool { return strings.Contains(filepath.Base(runtime), "crun") }
