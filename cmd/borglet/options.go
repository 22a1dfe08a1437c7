package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"borgcell/borglet"
	"borgcell/borglet/enrol"
	"borgcell/borglet/isolate"
	"borgcell/cell"
	"borgcell/cell/durable"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/machineflags"
)

const flagsFile = "flags.json"

// options are the flags of serve, as they were typed. The exported ones are remembered.
type options struct {
	dir, join, name string

	Listen       string `json:"listen,omitempty"`
	Advertise    string `json:"advertise,omitempty"`
	TaskPorts    string `json:"task-ports,omitempty"`
	Owner        string `json:"owner,omitempty"`
	KeepFinished string `json:"keep-finished,omitempty"`
	ReclaimAfter string `json:"reclaim-after,omitempty"`
	Runtime      string `json:"runtime,omitempty"`
	ImageCache   string `json:"image-cache,omitempty"`
	ResolvConf   string `json:"resolv-conf,omitempty"`
	Cgroup       string `json:"cgroup,omitempty"`
	Ephemeral    bool   `json:"ephemeral,omitempty"`
	machineflags.Flags
}

func (o *options) declare(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&o.dir, "dir", "", "the `FOLDER` for the machine's key, tasks and logs (required)")
	flags.StringVar(&o.join, "join", "", "a machine `TOKEN`, or @FILE to read one (default $"+enrol.TokenVariable+")")
	flags.StringVar(&o.name, "name", "", "the machine's `NAME` (default the host name, with -PORT unless the port is 7710)")
	flags.StringVar(&o.Listen, "listen", "", "the `HOST:PORT` to listen on (default :7710)")
	flags.StringVar(&o.Advertise, "advertise", "", "the `HOST:PORT` at which masters reach the machine (default where its calls come from)")
	o.Declare(flags, machineflags.Measured)
	o.DeclareAllowPath(flags)
	flags.BoolVar(&o.Ephemeral, "ephemeral", false, "have the cell forget the machine once it is lost, as suits a spot instance")
	flags.StringVar(&o.TaskPorts, "task-ports", "", "the `LOW-HIGH` range of tasks' ports (default below the kernel's ephemeral ports)")
	flags.StringVar(&o.Owner, "owner", "", "without root, the one `OWNER` whose tasks run here (default the token's maker)")
	flags.StringVar(&o.KeepFinished, "keep-finished", "", "the `DURATION` for which finished tasks' folders and logs are kept (default 24h)")
	flags.StringVar(&o.ResolvConf, "resolv-conf", "", "the `FILE` by which tasks resolve names outside the cell, or off to run no resolver for the cell's (default /etc/resolv.conf)")
	machineflags.DeclareReclaimAfter(flags, &o.ReclaimAfter)
	flags.StringVar(&o.Runtime, "runtime", "", "the `PROGRAM` that runs containers: runc, crun, the path of either, or none (default whichever is there)")
	flags.StringVar(&o.ImageCache, "image-cache", "", "the `SIZE` of disk for unpacked images (default a quarter of --disk)")
	flags.StringVar(&o.Cgroup, "cgroup", "", "the `PATH` of a delegated cgroup for the tasks and their keeper (default the borglet's own)")
}

// load joins the flags that were given to those that are remembered.
func (o *options) load(flags *pflag.FlagSet) (borglet.Config, error) {
	if err := o.recall(flags); err != nil {
		return borglet.Config{}, err
	}
	config, err := o.config()
	if err != nil {
		return config, exit.With(exit.Usage, err)
	}
	config.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
	return config, nil
}

// recall fills in the flags that were given at an earlier start and not at this one.
func (o *options) recall(flags *pflag.FlagSet) error {
	path := filepath.Join(o.dir, flagsFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var remembered map[string]json.RawMessage
	if err = json.Unmarshal(data, &remembered); err == nil {
		flags.Visit(func(given *pflag.Flag) { delete(remembered, given.Name) })
		if data, err = json.Marshal(remembered); err == nil {
			err = json.Unmarshal(data, o)
		}
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: remove it, and give the flags again: %w", path, err)
	}
	return nil
}

func (o *options) remember() error {
	data, err := json.MarshalIndent(o, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(o.dir, flagsFile), append(data, '\n'), 0o600)
}

// config reports every flag that is wrong.
func (o *options) config() (borglet.Config, error) {
	var problems machineflags.Problems
	config := borglet.Config{
		Dir:          o.dir,
		Join:         machineflags.Parse(&problems, "join", o.join, parseToken),
		Name:         machineflags.Parse(&problems, "name", o.name, machineflags.Checked(cell.CheckMachineName)),
		Listen:       machineflags.Parse(&problems, "listen", o.Listen, machineflags.Checked(checkListen)),
		Advertise:    o.Advertise,
		Owner:        machineflags.Parse(&problems, "owner", o.Owner, machineflags.Checked(checkOwner)),
		Offer:        o.Offer(&problems),
		Ephemeral:    o.Ephemeral,
		TaskPorts:    machineflags.Parse(&problems, "task-ports", o.TaskPorts, borglet.ParsePortRange),
		ResolvConf:   machineflags.Parse(&problems, "resolv-conf", o.ResolvConf, borglet.ParseResolvConf),
		KeepFinished: machineflags.Parse(&problems, "keep-finished", o.KeepFinished, machineflags.ParseDuration),
		ReclaimAfter: machineflags.Parse(&problems, "reclaim-after", o.ReclaimAfter, machineflags.ParseDuration),
		Runtime:      machineflags.Parse(&problems, "runtime", o.Runtime, machineflags.Checked(checkRuntime)),
		ImageCache:   machineflags.Parse(&problems, "image-cache", o.ImageCache, cell.ParseSize),
		Cgroup:       machineflags.Parse(&problems, "cgroup", o.Cgroup, parseCgroup),
	}
	return config, problems.Err()
}

func parseToken(text string) (string, error) {
	token, err := enrol.ReadToken(text)
	return token.String(), err
}

func parseCgroup(text string) (isolate.Site, error) {
	if !filepath.IsAbs(text) || strings.HasPrefix(text, "/sys/fs/cgroup") {
		return "", fmt.Errorf("%q is not a cgroup: write it as /proc/PID/cgroup does, such as /system.slice/borg-tasks.service", text)
	}
	return isolate.Site(filepath.Clean(text)), nil
}

func checkListen(address string) error {
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("%q is not an address: write HOST:PORT, or :PORT for every address of the machine", address)
	}
	return nil
}

func checkOwner(owner string) error {
	if os.Geteuid() == 0 {
		return errors.New("a borglet that runs as root serves every owner")
	}
	return cell.CheckLabel(owner)
}

func checkRuntime(runtime string) error {
	if !filepath.IsAbs(runtime) && runtime != "runc" && runtime != "crun" && runtime != borglet.NoRuntime {
		return fmt.Errorf("%q is not a runtime: write runc, crun, an absolute path, or none", runtime)
	}
	return nil
}
