package scenarios

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"borgcell/borgmaster/control"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// storing runs the commands of stories about secrets, volumes and sizes.
func (s *step) storing() error {
	switch s.data.Cmd {
	case "secret":
		return s.do(s.actor(), func(tx *state.Tx) error {
			name := s.name(s.words[0]).JobName()
			if slices.Contains(s.words, "delete") {
				return tx.DeleteSecret(name)
			}
			err := tx.SetSecret(name, []byte(s.options["value"]))
			s.say("rolls out to %v, and leaves %v", state.NamesOf(tx.RollOutSecret(name)), state.NamesOf(tx.BehindOnSecret(name)))
			return err
		})
	case "secrets":
		s.listSecrets()
	case "stock":
		for _, name := range s.words {
			s.stock(s.cell.Machine(name))
		}
		fallthrough
	case "volumes":
		for _, v := range s.cell.Volumes() {
			status := views.Volume(s.cell, v)
			s.say("%s %s on %s %v", status.Name, status.State, status.Machine, status.Tasks)
		}
	case "delete-volume":
		return s.do(s.actor(), func(tx *state.Tx) error {
			return tx.DeleteVolumes(slices.DeleteFunc(tx.CopiesOf(s.words[0]), func(v *cell.Volume) bool { return v.Machine != cmp.Or(s.options["on"], v.Machine) }))
		})
	case "overgrown":
		s.overgrown = map[uint32]bool{}
		for _, word := range s.words {
			s.overgrown[s.name(word).Index] = true
		}
	case "ids":
		for _, p := range s.cell.JobNamed(s.name(s.words[0]).JobName()).PlacementsByIndex() {
			s.say("task %d is placement %d, of version %d, and %s has %s taken", p.Index, p.Id, p.Version, p.Machine, s.cell.Machine(p.Machine).Used.Amount)
		}
	case "load":
		s.measure()
	}
	return nil
}

// listSecrets shows the values that are kept, and those that tasks have.
func (s *step) listSecrets() {
	for _, secret := range s.cell.Secrets() {
		var values []string
		for _, value := range secret.Values {
			values = append(values, string(value.Sealed))
		}
		s.say("%s keeps %v", secret.Name, values)
	}
	for _, p := range s.placements() {
		spec := s.cell.VersionOf(p).Spec
		for _, use := range spec.Secrets {
			s.say("%s has %s", cell.TaskName(spec.Name, p.Index), s.cell.Secret(spec.Owner+"/"+use.Name).Revision(use.Revision).GetSealed())
		}
	}
}

// measure shows the autoscaler, every 5 seconds for a while, the cores that each task uses. A hyphen is a task that was not measured.
func (s *step) measure() {
	job, load := s.cell.JobNamed(s.name(s.words[0]).JobName()), control.Load{}
	for index, text := range strings.Split(s.options["cpu"], ",") {
		if text != "-" {
			load[uint32(index)] = cell.Amount{cell.CPU: option(s, "", text, cell.ParseCPU), cell.RAM: option(s, "ram", "0", cell.ParseSize)}
		}
	}
	for range option(s, "times", "1", strconv.Atoi) {
		s.advance(option(s, "every", "5s", cell.ParseDuration))
		s.must(func(tx *state.Tx) { control.Autoscale(tx, job, load) })
		for _, event := range s.feed[len(s.feed)-1].Events {
			s.say("%s: %s", event.Kind, event.Message)
		}
		s.settle()
	}
	s.say("%s", cell.Count(job.Replicas, "task"))
}

// stock has a borglet make and delete the volumes that it was told to, and say what it then has.
func (w *world) stock(m *state.Machine) {
	info := proto.CloneOf(m.Info)
	for _, v := range w.cell.Volumes() {
		if v.Machine == m.Name && v.State == cell.Volume_ORDERED {
			info.Volumes = append(info.Volumes, v.Name)
		}
	}
	info.Volumes = slices.DeleteFunc(info.Volumes, func(name string) bool { return slices.Contains(w.cell.VolumesToDelete(m.Name), name) })
	_ = w.do("", func(tx *state.Tx) error { return tx.Reached(m, info) })
}

// confirmResize has a borglet carry out a resize, and reports whether there was one that it could.
func (w *world) confirmResize(p *cell.Placement) bool {
	if p.ResizedFrom == nil || w.overgrown[p.Index] {
		return false
	}
	progress := proto.CloneOf(p.Progress)
	progress.ResizedTo = p.Version
	w.report(p, progress)
	return true
}

func anyVolumes(t *rapid.T, spec *cell.JobSpec) {
	if spec.Gang || spec.Kind == cell.JobSpec_ALLOC_SET {
		return
	}
	spec.Volumes = rapid.SampledFrom([][]*cell.Mount{
		nil, nil, nil, nil, nil, {{Volume: "x"}}, {{Volume: "x"}, {Volume: "y"}}, {{Volume: "y", ReadOnly: true}}, {{HostPath: "/srv"}}, {{HostPath: "/srv/a"}},
	}).Draw(t, "volumes")
	if spec.EveryMachine && spec.NamesVolumes() {
		spec.Volumes = nil
	}
}

// anchorsPermit reports whether the data of any pending task lets it run on m.
func anchorsPermit(w *world, job *state.Job, m *state.Machine) bool {
	for index, ok := job.NextPending(0); ok; index, ok = job.NextPending(index + 1) {
		if anchor := w.cell.AnchorOf(job, index); anchor.Trouble == nil && cmp.Or(anchor.Machine, m) == m {
			return true
		}
	}
	return false
}

func storageActions(w *world) map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"stock": func(t *rapid.T) {
			if m := w.cell.Machine(anyMachineName.Draw(t, "machine")); m != nil {
				w.stock(m)
			}
		},
		"delete volume": func(t *rapid.T) {
			if all := w.cell.Volumes(); len(all) > 0 {
				at := rapid.IntRange(0, len(all)-1).Draw(t, "volume")
				_ = w.do(admin, func(tx *state.Tx) error { return tx.DeleteVolumes(all[at : at+1]) })
			}
		},
		"secret": func(t *rapid.T) {
			name := anyOwner.Draw(t, "owner") + "/key"
			_ = w.do(admin, func(tx *state.Tx) error {
				if rapid.IntRange(0, 3).Draw(t, "delete") == 0 {
					return tx.DeleteSecret(name)
				}
				err := tx.SetSecret(name, []byte("sealed"))
				tx.RollOutSecret(name)
				return err
			})
			if job := w.cell.JobNamed(anyFullName(t)); job != nil && job.Spec.Kind == cell.JobSpec_SERVICE {
				spec := proto.CloneOf(job.Spec)
				spec.Secrets = []*cell.SecretUse{{Name: "key", Env: "KEY"}}
				_, _ = w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}, AllowDisruption: true})
			}
		},
		"autoscale": func(t *rapid.T) {
			job := w.cell.JobNamed(anyFullName(t))
			if job == nil || job.Spec.Kind != cell.JobSpec_SERVICE || job.Spec.EveryMachine {
				return
			}
			spec, load := proto.CloneOf(job.Spec), control.Load{}
			spec.Autoscale = &cell.Autoscale{Max: 9}
			_, _ = w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}, AllowDisruption: true})
			for index := range job.Replicas {
				load[index] = cell.Amount{cell.CPU: rapid.SampledFrom([]int64{0, 3000}).Draw(t, "use")}
			}
			w.must(func(tx *state.Tx) { control.Autoscale(tx, job, load) })
		},
	}
}
