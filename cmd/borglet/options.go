package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"borgcell/borglet"
	"borgcell/borglet/enrol"
	"borgcell/cell"
	"borgcell/cell/durable"
)

const flagsFile = "flags.json"

// options are the flags of serve, as they were typed. The exported ones are remembered.
type options struct {
	dir, join, name string

	Listen       string   `json:"listen,omitempty"`
	Advertise    string   `json:"advertise,omitempty"`
	CPU          string   `json:"cpu,omitempty"`
	RAM          string   `json:"ram,omitempty"`
	Disk         string   `json:"disk,omitempty"`
	Attrs        []string `json:"attr,omitempty"`
	TaskPorts    string   `json:"task-ports,omitempty"`
	Owner        string   `json:"owner,omitempty"`
	KeepFinished string   `json:"keep-finished,omitempty"`
}

func (o *options) declare(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&o.dir, "dir", "", "the `FOLDER` for the machine's key, tasks and logs (required)")
	flags.StringVar(&o.join, "join", "", "a machine `TOKEN`, or @FILE to read one (default $"+enrol.TokenVariable+")")
	flags.StringVar(&o.name, "name", "", "the machine's `NAME` (default the host name, with -PORT unless the port is 7710)")
	flags.StringVar(&o.Listen, "listen", "", "the `HOST:PORT` to listen on (default :7710)")
	flags.StringVar(&o.Advertise, "advertise", "", "the `HOST:PORT` at which masters reach the machine (default where its calls come from)")
	flags.StringVar(&o.CPU, "cpu", "", "the `CORES` to offer (default all)")
	flags.StringVar(&o.RAM, "ram", "", "the `SIZE` of memory to offer (default all)")
	flags.StringVar(&o.Disk, "disk", "", "the `SIZE` of disk to offer (default that of the folder's file system)")
	flags.StringArrayVar(&o.Attrs, "attr", nil, "a `KEY=VALUE` for constraints to match; may be repeated")
	flags.StringVar(&o.TaskPorts, "task-ports", "", "the `LOW-HIGH` range of tasks' ports (default below the kernel's ephemeral ports)")
	flags.StringVar(&o.Owner, "owner", "", "without root, the one `OWNER` whose tasks run here (default the token's maker)")
	flags.StringVar(&o.KeepFinished, "keep-finished", "", "the `DURATION` for which finished tasks' folders and logs are kept (default 24h)")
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
	var problems []error
	config := borglet.Config{
		Dir:          o.dir,
		Join:         parse(&problems, "join", cmp.Or(o.join, os.Getenv(enrol.TokenVariable)), parseToken),
		Name:         parse(&problems, "name", o.name, checked(cell.CheckMachineName)),
		Listen:       parse(&problems, "listen", o.Listen, checked(checkListen)),
		Advertise:    o.Advertise,
		Owner:        parse(&problems, "owner", o.Owner, checked(checkOwner)),
		CPUMillis:    parse(&problems, "cpu", o.CPU, positive(cell.ParseCPU)),
		RAM:          parse(&problems, "ram", o.RAM, positive(cell.ParseSize)),
		Disk:         parse(&problems, "disk", o.Disk, positive(cell.ParseSize)),
		TaskPorts:    parse(&problems, "task-ports", o.TaskPorts, borglet.ParsePortRange),
		KeepFinished: parse(&problems, "keep-finished", o.KeepFinished, parseKeepFinished),
	}
	o.Attrs = slices.DeleteFunc(o.Attrs, func(pair string) bool { return pair == "" })
	var err error
	if config.Attrs, err = borglet.ParseAttrs(o.Attrs); err != nil {
		problems = append(problems, fmt.Errorf("--attr: %w", err))
	}
	return config, errors.Join(problems...)
}

// parse leaves the default of a flag that is empty.
func parse[T any](problems *[]error, flag, text string, parser func(string) (T, error)) (value T) {
	if text == "" {
		return value
	}
	value, err := parser(text)
	if err != nil {
		*problems = append(*problems, fmt.Errorf("--%s: %w", flag, err))
	}
	return value
}

func checked(check func(string) error) func(string) (string, error) {
	return func(text string) (string, error) { return text, check(text) }
}

func positive(parser func(string) (int64, error)) func(string) (int64, error) {
	return func(text string) (int64, error) {
		value, err := parser(text)
		if err == nil && value == 0 {
			err = errors.New("it must be more than 0")
		}
		return value, err
	}
}

func parseToken(text string) (string, error) {
	token, err := enrol.ReadToken(text)
	return token.String(), err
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

// parseKeepFinished turns 0 into the least that is not taken for the default.
func parseKeepFinished(text string) (time.Duration, error) {
	duration, err := cell.ParseDuration(text)
	return max(duration, time.Millisecond), err
}
