// Package machineflags reads the flags that say what a machine offers, for every command that starts one.
package machineflags

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"borgcell/borglet"
	"borgcell/borglet/reclaim"
	"borgcell/cell"
)

// Flags are as they were typed. In JSON each has the name of its flag.
type Flags struct {
	CPU      string   `json:"cpu,omitempty"`
	RAM      string   `json:"ram,omitempty"`
	Disk     string   `json:"disk,omitempty"`
	GPU      string   `json:"gpu,omitempty"`
	GPUModel string   `json:"gpu-model,omitempty"`
	Attrs    []string `json:"attr,omitempty"`
	Pool     string   `json:"pool,omitempty"`
	// AllowPaths is declared only for real machines.
	AllowPaths []string `json:"allow-path,omitempty"`
}

// Defaults are what the help says of flags that are left out.
type Defaults struct{ CPU, RAM, Disk, GPU, GPUModel string }

// Measured are the defaults of a real machine.
var Measured = Defaults{CPU: "all", RAM: "all", Disk: "that of the folder's file system", GPU: "what nvidia-smi finds", GPUModel: "what nvidia-smi says"}

// Declare adds the flags to a command's.
func (f *Flags) Declare(flags *pflag.FlagSet, defaults Defaults) {
	flags.StringVar(&f.CPU, "cpu", "", "the `CORES` to offer (default "+defaults.CPU+")")
	flags.StringVar(&f.RAM, "ram", "", "the `SIZE` of memory to offer (default "+defaults.RAM+")")
	flags.StringVar(&f.Disk, "disk", "", "the `SIZE` of disk to offer (default "+defaults.Disk+")")
	flags.StringVar(&f.GPU, "gpu", "", "the `NUMBER` of GPUs to offer (default "+defaults.GPU+")")
	flags.StringVar(&f.GPUModel, "gpu-model", "", "the GPUs' `MODEL`, for constraints to match (default "+defaults.GPUModel+")")
	flags.StringArrayVar(&f.Attrs, "attr", nil, "a `KEY=VALUE` for constraints to match; may be repeated")
	flags.StringVar(&f.Pool, "pool", "", "take only the jobs that name this `POOL`")
}

// DeclareAllowPath adds a flag that simulated machines do not take.
func (f *Flags) DeclareAllowPath(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.AllowPaths, "allow-path", nil, "let jobs name this `FOLDER`, and what is in it, as a host path; may be repeated")
}

// DeclareReclaimAfter adds the flag that real machines take and simulated ones do not.
func DeclareReclaimAfter(flags *pflag.FlagSet, text *string) {
	flags.StringVar(text, "reclaim-after", "", "the `DURATION` after its start for which a prod task lends nothing (default "+cell.FormatDuration(reclaim.DefaultWindow)+")")
}

// ParseDuration turns 0 into the least that is not taken for a default.
func ParseDuration(text string) (time.Duration, error) {
	duration, err := cell.ParseDuration(text)
	return max(duration, time.Millisecond), err
}

// Offer adds every flag that is wrong to problems.
func (f *Flags) Offer(problems *Problems) borglet.Offer {
	attrs, err := parseAttrs(f.Attrs)
	problems.Add("attr", err)
	paths, err := parsePaths(f.AllowPaths)
	problems.Add("allow-path", err)
	return borglet.Offer{
		CPUMillis: Parse(problems, "cpu", f.CPU, positive(cell.ParseCPU)),
		RAM:       Parse(problems, "ram", f.RAM, positive(cell.ParseSize)),
		Disk:      Parse(problems, "disk", f.Disk, positive(cell.ParseSize)),
		GPUs:      Parse(problems, "gpu", f.GPU, parseGPUs),
		GPUModel:  Parse(problems, "gpu-model", f.GPUModel, Checked(checkModel)),
		Attrs:     attrs,
		Pool:      Parse(problems, "pool", f.Pool, Checked(cell.CheckLabel)),

		AllowedPaths: paths,
	}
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

func parseGPUs(text string) (*int, error) {
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 || count > cell.MaxGPUs {
		return nil, fmt.Errorf("%q is not a number of GPUs: write a whole number from 0 to %d", text, cell.MaxGPUs)
	}
	return &count, nil
}

func checkModel(model string) error {
	if !utf8.ValidString(model) || strings.ContainsFunc(model, unicode.IsControl) {
		return fmt.Errorf("%q is not the name of a model: write plain text, such as H100", model)
	}
	return nil
}

// parsePaths skips empty paths, as parseAttrs does. It takes no relative one, which would mean something else at the next start.
func parsePaths(texts []string) (paths []string, err error) {
	for _, text := range texts {
		if text == "" {
			continue
		}
		if err := cell.CheckHostPath(path.Clean(text)); err != nil {
			return nil, err
		}
		paths = append(paths, path.Clean(text))
	}
	return paths, nil
}

// parseAttrs skips empty pairs, which are how a remembered list is cleared.
func parseAttrs(pairs []string) (map[string]string, error) {
	attrs := map[string]string{}
	for _, pair := range slices.DeleteFunc(slices.Clone(pairs), func(pair string) bool { return pair == "" }) {
		key, value, found := strings.Cut(pair, "=")
		if key = strings.TrimSpace(key); !found || key == "" || !utf8.ValidString(pair) {
			return nil, fmt.Errorf("%q is not an attribute: write KEY=VALUE, such as zone=a", pair)
		}
		if err := cell.CheckKey("an attribute", key); err != nil {
			return nil, err
		}
		attrs[key] = value
	}
	return attrs, nil
}
