package jobfile

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"go.starlark.net/starlark"

	"borgcell/cell"
)

// A field is one keyword of service(), batch() and alloc_set(). Its entry in
// fields is all that reading, suggesting, locating and comparing it need.
type field struct {
	name string
	// only is set if just one kind of job has the field.
	only cell.JobSpec_Kind
	// process says that it is about what a task runs, so that an alloc set lacks it.
	process bool
	// aliases are what other systems call it. They are suggested, not accepted.
	aliases []string
	// json names the members of the rendered job that hold it, if not name.
	json []string
	// read stores a value in the spec, and tells r what is wrong with it.
	read func(r *reader, s *cell.JobSpec, value starlark.Value)
	show func(s *cell.JobSpec) []Setting
}

var fields = []field{
	{
		name: "name",
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Name = r.text(v) },
		show: func(s *cell.JobSpec) []Setting { return single(s.Name) },
	},
	{
		name: "owner", aliases: []string{"user", "namespace"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Owner = r.text(v) },
		show: func(s *cell.JobSpec) []Setting { return single(s.Owner) },
	},
	{
		name: "labels", aliases: []string{"tags", "meta"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Labels = dictOf(r, v, r.word) },
		show: func(s *cell.JobSpec) []Setting { return byKey(s.Labels, showText) },
	},
	{
		name: "replicas", aliases: []string{"count", "instances", "tasks"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Replicas = new(r.count(v)) },
		show: func(s *cell.JobSpec) []Setting { return single(fmt.Sprint(s.GetReplicas())) },
	},
	autoscaleField,
	{
		name: "command", process: true, aliases: []string{"cmd", "entrypoint", "argv", "shell", "script", "run"}, json: []string{"shell", "argv"},
		read: readCommand,
		show: showCommand,
	},
	{
		name: "env", process: true, aliases: []string{"environment"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Env = dictOf(r, v, r.word) },
		show: func(s *cell.JobSpec) []Setting { return byKey(s.Env, showText) },
	},
	{name: "image", process: true, aliases: []string{"container", "docker"}, read: readImage, show: showImage},
	{
		name: "image_secret", process: true, aliases: []string{"auth", "image_pull_secret", "pull_secret"}, json: []string{"image"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) {
			imageOf(s).Secret = &cell.SecretUse{Name: r.text(v)}
		},
		show: func(s *cell.JobSpec) []Setting { return single(s.Image.GetSecret().GetName()) },
	},
	{
		name: "args", process: true, aliases: []string{"arguments"}, json: []string{"image"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { imageOf(s).Args = listOf(r, v, r.word) },
		show: func(s *cell.JobSpec) []Setting { return single(showList(s.Image.GetArgs())) },
	},
	{
		name: "workdir", process: true, aliases: []string{"cwd", "work_dir", "working_dir"}, json: []string{"image"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { imageOf(s).Workdir = r.text(v) },
		show: func(s *cell.JobSpec) []Setting { return single(s.Image.GetWorkdir()) },
	},
	resourceField(cell.CPU, "cpus", "cores"),
	resourceField(cell.RAM, "memory", "mem"),
	resourceField(cell.Disk, "storage"),
	resourceField(cell.GPU, "gpus"),
	{
		name: "ports", process: true,
		read: readPorts,
		show: showPorts,
	},
	healthField,
	sidecarsField,
	cronField,
	{
		name: "priority",
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Priority = new(parsed(r, v, cell.ParsePriority)) },
		show: func(s *cell.JobSpec) []Setting {
			return single(fmt.Sprintf("%d (%s)", s.GetPriority(), cell.BandOf(s.GetPriority())))
		},
	},
	{
		name: "reclaim", aliases: []string{"no_reclaim", "overcommit", "oversubscribe"}, json: []string{"no_reclaim"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.NoReclaim = !r.truth(v) },
		show: func(s *cell.JobSpec) []Setting { return unlessTrue(!s.NoReclaim) },
	},
	{
		name: "constraints",
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Constraints = listOf(r, v, r.text) },
		show: func(s *cell.JobSpec) []Setting { return single(showList(s.Constraints)) },
	},
	{
		name: "prefer", aliases: []string{"affinity", "preferences"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Prefer = dictOf(r, v, r.weight) },
		show: func(s *cell.JobSpec) []Setting {
			return byKey(s.Prefer, func(weight int32) Setting { return Setting{Value: fmt.Sprint(weight)} })
		},
	},
	{
		name: "spread",
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Spread = listOf(r, v, r.text) },
		show: func(s *cell.JobSpec) []Setting { return single(showList(s.Spread)) },
	},
	{
		name: "max_per_machine",
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.MaxPerMachine = r.count(v) },
		show: func(s *cell.JobSpec) []Setting { return unlessZero(s.MaxPerMachine) },
	},
	{
		name: "every_machine", only: cell.JobSpec_SERVICE, aliases: []string{"daemon", "daemonset", "system", "global"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.EveryMachine = r.truth(v) },
		show: func(s *cell.JobSpec) []Setting { return unlessFalse(s.EveryMachine) },
	},
	{
		name: "beside", aliases: []string{"with_job", "with_jobs", "colocate", "near"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Beside = listOf(r, v, r.text) },
		show: func(s *cell.JobSpec) []Setting { return single(showList(s.Beside)) },
	},
	{
		name: "away_from", aliases: []string{"anti_affinity", "avoid", "apart_from"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.AwayFrom = listOf(r, v, r.text) },
		show: func(s *cell.JobSpec) []Setting { return single(showList(s.AwayFrom)) },
	},
	{
		name: "repack", only: cell.JobSpec_SERVICE, aliases: []string{"no_repack", "movable", "rebalance"}, json: []string{"no_repack"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.NoRepack = !r.truth(v) },
		show: func(s *cell.JobSpec) []Setting { return unlessTrue(!s.NoRepack) },
	},
	{
		name: "pool", aliases: []string{"partition", "node_pool"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Pool = r.text(v) },
		show: func(s *cell.JobSpec) []Setting { return single(s.Pool) },
	},
	{
		name: "alloc", process: true, aliases: []string{"alloc_set", "pod"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Alloc = r.text(v) },
		show: func(s *cell.JobSpec) []Setting { return single(s.Alloc) },
	},
	{
		name: "packages", process: true, aliases: []string{"artifacts"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) {
			s.Packages = slices.DeleteFunc(listOf(r, v, r.pack), func(p *cell.Package) bool { return p == nil })
		},
		show: showPackages,
	},
	{
		name: "files", process: true,
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Files = dictOf(r, v, r.text) },
		show: func(s *cell.JobSpec) []Setting { return byKey(s.Files, showText) },
	},
	forEachField,
	afterField,
	inputsField,
	outputsField,
	maxParallelField,
	maxFailuresField,
	{
		name: "scheduler", aliases: []string{"scheduler_name", "framework"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Scheduler = r.text(v) },
		show: func(s *cell.JobSpec) []Setting { return single(s.Scheduler) },
	},
	{
		name: "credentials", process: true, aliases: []string{"identity", "service_account"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Credentials = r.truth(v) },
		show: func(s *cell.JobSpec) []Setting { return unlessFalse(s.Credentials) },
	},
	secretsField,
	volumesField,
	templatesField,
	stopDelayField,
	{
		name: "grace", process: true, aliases: []string{"kill_timeout", "grace_period"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Grace = r.duration(v) },
		show: func(s *cell.JobSpec) []Setting { return showDuration(s.Grace) },
	},
	{
		name: "backoff", process: true,
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Backoff = r.duration(v) },
		show: func(s *cell.JobSpec) []Setting { return showDuration(s.Backoff) },
	},
	overridesField,
	updateField,
	maxUnavailableField,
	{
		name: "retries", only: cell.JobSpec_BATCH, aliases: []string{"retry", "attempts"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Retries = r.count(v) },
		show: func(s *cell.JobSpec) []Setting { return unlessZero(s.Retries) },
	},
	{
		name: "time_limit", only: cell.JobSpec_BATCH, aliases: []string{"timeout", "deadline", "time", "walltime"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.TimeLimit = r.duration(v) },
		show: func(s *cell.JobSpec) []Setting { return showDuration(s.TimeLimit) },
	},
	{
		name: "lost_after",
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.LostAfter = r.duration(v) },
		show: func(s *cell.JobSpec) []Setting { return showDuration(s.LostAfter) },
	},
	{
		name: "at_most_once",
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.AtMostOnce = r.truth(v) },
		show: func(s *cell.JobSpec) []Setting { return unlessFalse(s.AtMostOnce) },
	},
	{
		name: "gang", only: cell.JobSpec_BATCH, aliases: []string{"all_at_once"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Gang = r.truth(v) },
		show: func(s *cell.JobSpec) []Setting { return unlessFalse(s.Gang) },
	},
	{
		name: "opportunistic", only: cell.JobSpec_BATCH,
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Opportunistic = r.truth(v) },
		show: func(s *cell.JobSpec) []Setting { return unlessFalse(s.Opportunistic) },
	},
}

func fieldNamed(name string) *field {
	if i := slices.IndexFunc(fields, func(f field) bool { return f.name == name }); i >= 0 {
		return &fields[i]
	}
	return nil
}

// likelyField returns the name of the field that an unknown keyword was meant to be, or "".
func likelyField(keyword string) string {
	var names []string
	for _, f := range fields {
		if slices.Contains(f.aliases, keyword) {
			return f.name
		}
		names = append(names, f.name)
	}
	return cell.Nearest(keyword, names)
}

func (f *field) members() []string {
	if f.json != nil {
		return f.json
	}
	return []string{f.name}
}

func resourceField(d cell.Dimension, aliases ...string) field {
	return field{
		name: d.String(), aliases: aliases, json: []string{"resources"},
		read: func(r *reader, s *cell.JobSpec, v starlark.Value) {
			amount := s.Resources.Amount()
			amount[d] = parsed(r, v, func(text string) (int64, error) { return ParseRequest(d, text) })
			s.Resources = amount.Resources()
		},
		show: func(s *cell.JobSpec) []Setting {
			quantity := s.Resources.Amount()[d]
			if quantity == 0 {
				return nil
			}
			return []Setting{{Value: d.Format(quantity), exact: strconv.FormatInt(quantity, 10)}}
		},
	}
}

// ParseRequest reads how much of a resource a task asks for. A spec cannot ask
// for none of one that has a default, so zero is refused rather than changed.
func ParseRequest(d cell.Dimension, text string) (int64, error) {
	quantity, err := d.Parse(text)
	if standard := new(cell.JobSpec).WithDefaults("").Resources.Amount()[d]; err == nil && quantity == 0 && standard != 0 {
		return 0, errors.New("must be more than zero: leave it out for the default, " + d.Format(standard))
	}
	return quantity, err
}

func readCommand(r *reader, s *cell.JobSpec, value starlark.Value) {
	switch value := value.(type) {
	case starlark.String:
		s.Shell = string(value)
	case *starlark.List, starlark.Tuple:
		s.Argv = listOf(r, value, r.word)
	default:
		r.expected("a string to run in sh, or a list of a program and its arguments", value)
	}
}

func readPorts(r *reader, s *cell.JobSpec, value starlark.Value) {
	if _, fixed := value.(*starlark.Dict); !fixed {
		s.Ports = listOf(r, value, func(name starlark.Value) *cell.Port { return &cell.Port{Name: r.text(name)} })
		return
	}
	r.eachEntry(value, func(name string, number starlark.Value) {
		port := &cell.Port{Name: name}
		if number != starlark.None {
			port.Number = r.count(number)
		}
		s.Ports = append(s.Ports, port)
	})
}
