package jobfile

import (
	"fmt"
	"strings"

	"go.starlark.net/starlark"

	"borgcell/cell"
)

var secretsField = field{
	name: "secrets", process: true, aliases: []string{"vault"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.Secrets = listOf(r, v, r.secret) },
	show: showSecrets,
}

var volumesField = field{
	name: "volumes", process: true, aliases: []string{"mounts", "volume_mounts"},
	read: readVolumes,
	show: showVolumes,
}

// secret reads a name, or a call of secret(). One that says neither file nor env is the file secrets/NAME.
func (r *reader) secret(value starlark.Value) *cell.SecretUse {
	use := &cell.SecretUse{}
	if name, ok := value.(starlark.String); ok {
		use.Name = string(name)
	} else if call, ok := value.(*clause); ok && call.function == "secret" {
		r.arguments(call, "name", parameters{
			"name": func(v starlark.Value) { use.Name = r.text(v) },
			"file": func(v starlark.Value) { use.File = r.text(v) },
			"env":  func(v starlark.Value) { use.Env = r.text(v) },
		})
	} else {
		r.expected(`a secret's name, or secret(NAME, env = ..., file = ...)`, value)
	}
	if use.File == "" && use.Env == "" {
		use.File = "secrets/" + use.Name
	}
	return use
}

// showSecrets has no value to show: a spec holds none.
func showSecrets(s *cell.JobSpec) []Setting {
	places, revisions := map[string][]string{}, map[string]uint64{}
	for _, use := range s.Secrets {
		if revisions[use.Name] = use.Revision; use.File != "" {
			places[use.Name] = append(places[use.Name], "file "+literal(use.File))
		}
		if use.Env != "" {
			places[use.Name] = append(places[use.Name], "env "+literal(use.Env))
		}
	}
	var settings []Setting
	for name, where := range places {
		settings = append(settings, Setting{key: name, Value: fmt.Sprintf("revision %d, as %s", revisions[name], strings.Join(where, " and "))})
	}
	return settings
}

// readVolumes takes a dict by path, or a list, in which each appears under its own name.
func readVolumes(r *reader, s *cell.JobSpec, value starlark.Value) {
	if _, byPath := value.(*starlark.Dict); !byPath {
		s.Volumes = listOf(r, value, func(item starlark.Value) *cell.Mount {
			mount := r.mount(item)
			mount.Path = mount.Volume + mount.HostPath[strings.LastIndex(mount.HostPath, "/")+1:]
			return mount
		})
		return
	}
	r.eachEntry(value, func(path string, item starlark.Value) {
		mount := r.mount(item)
		mount.Path = path
		s.Volumes = append(s.Volumes, mount)
	})
}

func (r *reader) mount(value starlark.Value) *cell.Mount {
	mount := &cell.Mount{}
	readOnly := func(v starlark.Value) { mount.ReadOnly = r.truth(v) }
	name, isName := value.(starlark.String)
	switch call, isCall := value.(*clause); {
	case isName && strings.HasPrefix(string(name), "/"):
		r.fail("a volume has a name, not a path: for a folder of the machine, write host_path(%s)", name)
	case isName:
		mount.Volume = string(name)
	case isCall && call.function == "volume":
		r.arguments(call, "name", parameters{"name": func(v starlark.Value) { mount.Volume = r.text(v) }, "read_only": readOnly})
	case isCall && call.function == "host_path":
		r.arguments(call, "path", parameters{"path": func(v starlark.Value) { mount.HostPath = r.text(v) }, "read_only": readOnly})
	default:
		r.expected("a volume's name, volume() or host_path()", value)
	}
	return mount
}

func showVolumes(s *cell.JobSpec) []Setting {
	var settings []Setting
	for _, mount := range s.Volumes {
		call := "volume(" + literal(mount.Volume)
		if mount.HostPath != "" {
			call = "host_path(" + literal(mount.HostPath)
		}
		if mount.ReadOnly {
			call += ", read_only = True"
		}
		settings = append(settings, Setting{key: mount.Path, Value: call + ")"})
	}
	return settings
}
