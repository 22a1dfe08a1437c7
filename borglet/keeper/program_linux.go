package keeper

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"borgcell/cell"
)

// The codes that a shell gives.
const (
	codeCannotRun = 126
	codeNotFound  = 127
)

// execute finds the command's program as a shell would, and starts it.
func execute(command Command, attributes *syscall.ProcAttr) (int, *End) {
	if _, err := os.Stat(command.Dir); err != nil {
		return 0, machineFault(err)
	}
	name := command.Argv[0]
	var failure *End
	for _, candidate := range candidates(name, command.Env) {
		path := candidate
		if !filepath.IsAbs(path) {
			path = command.Dir + "/" + path
		}
		info, err := os.Stat(path)
		if err != nil || info.IsDir() && candidate != name {
			continue
		}
		pid, err := syscall.ForkExec(candidate, command.Argv, attributes)
		if err == nil {
			return pid, nil
		}
		failure = cmp.Or(failure, explain(name, path, info, err))
		if !errors.Is(err, syscall.EACCES) {
			break
		}
	}
	if failure != nil {
		return 0, failure
	}
	if strings.Contains(name, "/") {
		return 0, launchFailed(codeNotFound, name, "was not found")
	}
	if _, err := os.Stat(filepath.Join(command.Dir, name)); err == nil && name != "" {
		return 0, launchFailed(codeNotFound, name, fmt.Sprintf("was not found in PATH: for the one in the task's folder, write %q", "./"+name))
	}
	return 0, launchFailed(codeNotFound, name, "was not found in PATH")
}

func candidates(name string, env []string) (paths []string) {
	if strings.Contains(name, "/") {
		return []string{name}
	}
	for _, entry := range env {
		if list, ok := strings.CutPrefix(entry, "PATH="); ok {
			for _, dir := range filepath.SplitList(list) {
				paths = append(paths, cmp.Or(dir, ".")+"/"+name)
			}
		}
	}
	return paths
}

func launchFailed(code int32, name, what string) *End {
	return endedNow(cell.Exit_LAUNCH_FAILED, code, fmt.Sprintf("the program %q %s", name, what))
}

// explain says why a program that exists did not start.
func explain(name, path string, info os.FileInfo, err error) *End {
	var errno syscall.Errno
	errors.As(err, &errno)
	switch errno {
	case syscall.EAGAIN, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.EIO, syscall.EPERM:
		return machineFault(err)
	case syscall.ENOENT:
		switch interpreter := interpreterOf(path); {
		case strings.HasSuffix(interpreter, "\r"):
			return launchFailed(codeNotFound, name, "has Windows line endings (CRLF), so the interpreter on its #! line was not found")
		case interpreter != "":
			return launchFailed(codeNotFound, name, fmt.Sprintf("needs the interpreter %q, which was not found", interpreter))
		}
		return launchFailed(codeNotFound, name, "needs a dynamic loader that this machine lacks: it may be built for another C library")
	case syscall.ENOEXEC:
		return launchFailed(codeCannotRun, name, "cannot be run: it is built for another kind of machine, or is a script without a #! line")
	case syscall.EACCES:
		if info.IsDir() {
			return launchFailed(codeCannotRun, name, "is a folder")
		}
		if info.Mode()&0o111 == 0 {
			return launchFailed(codeCannotRun, name, "is not executable")
		}
		return launchFailed(codeCannotRun, name, "cannot be run by the task's user: permission denied")
	}
	return launchFailed(codeCannotRun, name, "cannot be run: "+err.Error())
}

// interpreterOf returns the program on a script's #! line, read as the kernel reads it.
func interpreterOf(path string) string {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	head := make([]byte, 256)
	size, _ := syscall.Read(int(file.Fd()), head)
	line, isScript := bytes.CutPrefix(head[:max(size, 0)], []byte("#!"))
	if !isScript {
		return ""
	}
	line = bytes.TrimLeft(line, " \t")
	if end := bytes.IndexAny(line, " \t\n"); end >= 0 {
		line = line[:end]
	}
	return string(line)
}
