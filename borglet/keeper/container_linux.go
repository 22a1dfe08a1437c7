package keeper

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"borgcell/cell"
)

// A container's launch begins with its runtime as the main process. That starts the task's
// program and exits, which leaves the program a child of the keeper like that of any task.

// notFound matches what runc and crun say of a program that is not in the image.
var notFound = regexp.MustCompile(`executable file.* not found|exec: .*no such file or directory`)

// onFile matches what runc says of a folder that is to be mounted where the image has a file.
var onFile = regexp.MustCompile(`to rootfs at ("[^"]*").*not a directory`)

// startedPID returns the container's process, or 0 if the runtime has not started it.
func (l *launch) startedPID() int {
	text, _ := os.ReadFile(filepath.Join(l.Starting, pidFile))
	pid, _ := strconv.Atoi(string(bytes.TrimSpace(text)))
	return max(pid, 0)
}

func (l *launch) becomeContainer(pid int) {
	l.PID, l.Starting, l.StartTicks = pid, "", 0
	if stat, err := statOf(pid); err == nil {
		l.StartTicks = stat.Starttime
	}
	l.save()
}

// adoptStarted passes over a runtime that did its work while there was no keeper. Only the cgroup proves whose the pid is.
func (l *launch) adoptStarted() bool {
	pid := l.startedPID()
	if pid == 0 || !slices.Contains(l.members().Processes(), pid) {
		return false
	}
	l.becomeContainer(pid)
	return true
}

// runtimeEnded goes on with the container, or ends a launch that has none.
func (k *keeper) runtimeEnded(l *launch, end *End) {
	birth, pid := l.birth, l.startedPID()
	l.birth, l.End = nil, nil
	delete(k.births, birth)
	switch {
	case pid == 0:
		end = runtimeFailure(l.Starting, end)
	case birth != nil:
		l.becomeContainer(pid)
		k.containerRuns(l)
		k.claimChild(birth, l)
		return
	case l.adoptStarted():
		if main, ok := openProcess(l.PID, l.StartTicks); ok {
			go k.awaitAdopted(l, main)
			k.containerRuns(l)
			return
		}
		fallthrough
	default:
		end = unseen()
	}
	l.Starting = ""
	k.mainEnded(l, end)
	k.kill(l) // What is left is the runtime's, and has no use for a grace.
}

// containerRuns repeats any signal that only the runtime has had.
func (k *keeper) containerRuns(l *launch) {
	if l.killed {
		l.members().Kill()
	} else if l.Stopped || l.TimedOutMS != 0 {
		l.terminate()
	}
	k.tellAlive(l)
}

// runtimeFailure blames the task, since an image can make a runtime fail, and must not put a machine in quarantine by it.
func runtimeFailure(bundle string, end *End) *End {
	var complaint string
	text, _ := os.ReadFile(filepath.Join(bundle, runtimeLog))
	for line := range bytes.Lines(text) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal(line, &entry) == nil && entry.Level == "error" {
			complaint = entry.Msg
		}
	}
	if complaint == "" && end.Cause == cell.Exit_UNKNOWN {
		return end
	}
	code := int32(codeCannotRun)
	if notFound.MatchString(complaint) {
		code = codeNotFound
	}
	if match := onFile.FindStringSubmatch(complaint); match != nil {
		complaint = "a volume is a folder, and the image has a file at or above " + match[1]
	} else if _, cause, ok := strings.Cut(complaint, "container process: "); ok { // runc begins with all that it was doing.
		complaint = cause
	}
	return endedNow(cell.Exit_LAUNCH_FAILED, code, fmt.Sprintf("its container could not be started: %.500s", cmp.Or(complaint, "the runtime "+end.Reason)))
}

// CanContain tries the mounts that a container needs, in the empty folder scratch.
func CanContain(scratch string) error {
	result := make(chan error)
	onOwnThread(func() {
		if detachNamespaces(scratch) == nil {
			result <- errors.New("it may not make mount namespaces")
			return
		}
		err := errors.Join(os.Mkdir(filepath.Join(scratch, "0"), 0o700), os.Mkdir(filepath.Join(scratch, UpperDir), 0o700), mountImage(scratch, 1))
		if err == nil {
			err = unix.Unmount(imageDir, 0)
		}
		result <- err
	})
	return <-result
}
