package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	"borgcell/borgmaster/backup"
	"borgcell/borgmaster/whatif"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/jobfile"
	"borgcell/cell/registry"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
	"borgcell/cmd/internal/prose"
	"borgcell/state"
)

type whatIfOptions struct {
	request      api.WhatIfRequest
	files, vars  []string
	user, output string
	seed         uint64
}

func whatIfCommand() *cobra.Command {
	o := &whatIfOptions{}
	command := &cobra.Command{
		Use:   "whatif BACKUP [--up FILE] [--drain MACHINE] [--lose CEL]",
		Short: "Say what a job, a drain or a loss would do to the cell in a backup",
		Long: `Say what a job, a drain or a loss would do to the cell in a backup.

It runs the real schedulers on the cell as it then was, and says whether the jobs
would fit, whom they would evict, how many more would fit, and what would move,
stay pending or fall below its budget. The flags combine, and may be repeated.
'borgcfg diff' asks the same of a live cell.`,
		Example: "  fauxmaster whatif cell.backup --up web.borg --var REPLICAS=50\n  fauxmaster whatif cell.backup --lose 'attrs.zone == \"b\"'",
		Args:    cobra.ExactArgs(1),
		RunE:    o.run,
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&o.files, "up", nil, "as if this job `FILE` were submitted")
	flags.StringArrayVar(&o.request.Drain, "drain", nil, "as if this `MACHINE` were drained")
	flags.StringArrayVar(&o.request.Lose, "lose", nil, "as if the machines that match this constraint, in `CEL`, were lost")
	flags.StringArrayVar(&o.vars, "var", nil, "`KEY=VALUE` for the files' var(\"KEY\")")
	flags.StringVar(&o.user, "as", "admin", "the `USER` who submits the files")
	flags.Uint64Var(&o.seed, "seed", 1, "the schedulers sample at random, in the same way for the same `N`")
	outputFlag(command, &o.output)
	return command
}

func (o *whatIfOptions) run(command *cobra.Command, args []string) error {
	files, err := o.loadFiles(console.New(command.OutOrStdout(), command.ErrOrStderr()))
	if err != nil {
		return err
	}
	for _, file := range files {
		o.request.Submit = append(o.request.Submit, &api.SubmitRequest{File: file.Spec})
	}
	if err := cmp.Or(checkChoice("output", o.output, outputs), whatif.Check(&o.request)); err != nil {
		return err
	}
	saved, err := readBackup(args[0])
	if err != nil {
		return err
	}
	saved.ApplyReclaimed()
	notes, err := o.prepare(saved.Cell)
	if err != nil {
		return err
	}
	at := timeOf(saved)
	reply, err := whatif.Answer(command.Context(), saved.Cell, whatif.Question{WhatIfRequest: &o.request, User: o.user, Now: at, Seed: o.seed})
	if err != nil {
		return err
	}
	reply.Notes = append(append(reply.Notes, notes...), fmt.Sprintf("This is the cell %s as it was at %s.", saved.Manifest.Cell, at.UTC().Format(time.RFC3339)))
	var text strings.Builder
	data, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(reply)
	if err = cmp.Or(err, prose.WriteWhatIf(&text, reply)); err != nil {
		return err
	}
	return outputs[o.output](command.OutOrStdout(), json.RawMessage(data), text.String())
}

func (o *whatIfOptions) loadFiles(c *console.Console) ([]*jobfile.File, error) {
	if len(o.vars) > 0 && len(o.files) == 0 {
		return nil, exit.Errorf(exit.Usage, "--var needs a file: give --up")
	}
	vars := map[string]string{}
	for _, pair := range o.vars {
		if err := operate.AddPair(vars, pair); err != nil {
			return nil, exit.Errorf(exit.Usage, "--var: %w", err)
		}
	}
	return operate.Load(c, vars, o.files...)
}

// prepare does to the files what a master would, but asks no registry.
func (o *whatIfOptions) prepare(c *state.Cell) (notes []string, err error) {
	if len(o.files) > 0 && c.RoleOf(o.user) == "" {
		return nil, exit.Errorf(exit.Usage, "--as: the cell has no user named %q", o.user)
	}
	for _, request := range o.request.Submit {
		for i, written := range request.File.Jobs {
			spec := written.WithDefaults(o.user)
			if err := spec.Cron.PinZone(); err != nil {
				return nil, err
			}
			if request.File.Jobs[i] = spec; !pinAsBefore(spec, c.JobNamed(spec.JobName())) {
				notes = append(notes, "The image of "+spec.JobName()+" was not looked up, and is taken to suit any architecture.")
			}
		}
	}
	return notes, nil
}

// pinAsBefore takes it that a tag has not moved, and reports whether the spec is now complete. The job may be nil.
func pinAsBefore(spec *cell.JobSpec, job *state.Job) bool {
	switch image := spec.Image; {
	case image.GetReference() == "" || image.Digest != "":
	case job != nil && job.Spec.Image.GetReference() == image.Reference:
		image.Digest, image.Architectures = job.Spec.Image.Digest, job.Spec.Image.Architectures
	default:
		image.Digest = registry.WrittenDigest(image.Reference)
		return image.Digest != ""
	}
	return true
}

func readBackup(path string) (*backup.Backup, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, exit.With(exit.Usage, err)
	}
	defer file.Close()
	saved, err := backup.Read(file, backup.Sink{})
	if err != nil {
		return nil, exit.Errorf(exit.Usage, "cannot use %s: %w", path, err)
	}
	return saved, nil
}

// timeOf is the present for a backup whose master could not date it.
func timeOf(saved *backup.Backup) time.Time {
	if at := saved.Manifest.Time.AsTime(); at.Unix() > 0 {
		return at
	}
	return time.Now()
}
