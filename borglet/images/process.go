package images

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"borgcell/borglet/keeper"
	"borgcell/borglet/packages"
	"borgcell/cell"
)

const standardPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Complete fills in from the image what a job leaves out of a container's command. If the job has no command, Argv holds its args.
func (i *Image) Complete(command *keeper.Command, spec *cell.JobSpec) error {
	dir := keeper.TaskDir
	if spec.Shell == "" && len(spec.Argv) == 0 {
		if dir = "/"; len(command.Argv) == 0 {
			command.Argv = i.Config.Cmd
		}
		command.Argv = slices.Concat(i.Config.Entrypoint, command.Argv)
	}
	if len(command.Argv) == 0 {
		return packages.Unusable(errors.New("it has no entrypoint or command, so the job must give a command"))
	}
	command.Container.Dir = path.Join("/", cmp.Or(spec.Image.Workdir, i.Config.WorkingDir, dir))
	defaults := slices.Concat([]string{"PATH=" + standardPath, "HOME=" + i.home(), "USER=" + spec.Owner}, i.Config.Env, []string{"PWD=" + command.Container.Dir})
	given := map[string]bool{"": true}
	for _, entry := range command.Env {
		name, _, _ := strings.Cut(entry, "=")
		given[name] = true
	}
	for _, entry := range slices.Backward(defaults) {
		if name, _, ok := strings.Cut(entry, "="); ok && !given[name] {
			given[name], command.Container.Env = true, append(command.Container.Env, entry)
		}
	}
	command.Env = slices.Concat(command.Container.Env, command.Env)
	return nil
}

// stopSignal returns 0 if the image names none that is known.
func (i *Image) stopSignal() syscall.Signal {
	name := strings.ToUpper(i.Config.StopSignal)
	if number, err := strconv.ParseUint(name, 10, 6); err == nil {
		return syscall.Signal(number)
	}
	return unix.SignalNum(fmt.Sprint("SIG", strings.TrimPrefix(name, "SIG")))
}
