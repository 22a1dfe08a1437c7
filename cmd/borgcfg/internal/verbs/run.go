package verbs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/jobfile"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
	"borgcell/constraints"
)

const (
	// runVariable makes each run under one --name a changed job, which the cell runs again.
	runVariable   = "BORGCFG_RUN"
	notFoundCode  = 127
	brokenPipe    = 128 + 13
	generatedSize = 8
)

// A taskStatus is an exit status that run passes on, rather than a failure of its own.
type taskStatus struct{ error }

func (s taskStatus) Unwrap() error { return s.error }

func (a *app) run() *cobra.Command {
	spec := &cell.JobSpec{Kind: cell.JobSpec_BATCH, Env: map[string]string{}}
	var request cell.Amount
	var packages []string
	var image, login string
	verb := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run one command in the cell, as if it ran here",
		Long: `Run one command in the cell, as a batch job of one task.

run streams the command's output and exits with its status, or with 125 for a
failure of its own. The command gets no input. Ctrl-C stops it.`,
		Example: "  borgcfg run -- uname -a\n  borgcfg run --cpu 4 --ram 8GiB --package ./crunch -- ./crunch --fast\n  borgcfg run -- sh -c 'echo $BORG_MACHINE'",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 && image == "" {
				return errors.New("missing COMMAND")
			}
			return nil
		},
		RunE: does(func(ctx context.Context, args []string) error {
			spec.Argv, spec.Resources = args, request.Resources()
			if image != "" || login != "" {
				spec.Image = &cell.Image{Reference: image}
			}
			if login != "" {
				spec.Image.Secret = &cell.SecretUse{Name: login}
			}
			file, err := interruptible(ctx, func() (*jobfile.File, error) { return oneTask(spec, packages) })
			if err != nil {
				return err
			}
			if err := a.connect(); err != nil {
				return err
			}
			if err := a.session.Upload(ctx, file); err != nil {
				return err
			}
			return a.runTask(ctx, file.Spec)
		}),
	}
	flags := verb.Flags()
	flags.SetInterspersed(false) // What follows the command is the command's.
	standard := spec.WithDefaults("").Resources.Amount()
	for d := range cell.Dimensions {
		usage := "how much " + d.String() + " it needs"
		if standard[d] != 0 {
			usage += " (default " + d.Format(standard[d]) + ")"
		}
		flags.Var(flagOf(&request[d], placeholderOf(d), func(text string) (int64, error) { return jobfile.ParseRequest(d, text) }), d.String(), usage)
	}
	flags.Var(flagOf(&spec.Priority, "PRIORITY", func(text string) (*uint32, error) {
		priority, err := cell.ParsePriority(text)
		return &priority, err
	}), "priority", "a number or a band (default batch)")
	flags.StringVar(&spec.Name, "name", "", "the job's `NAME` (default run- and some letters)")
	flags.StringVar(&spec.Owner, "owner", "", "the `TEAM` or user whose job it is (default you)")
	flags.StringVar(&spec.Pool, "pool", "", "the `POOL` of machines to run on")
	flags.StringVar(&spec.Alloc, "alloc", "", "the owner's alloc `SET` in whose first alloc to run")
	flags.Var(durationFlag(&spec.TimeLimit), "time-limit", "stop the command after this long")
	flags.Var(pairsFlag(spec.Env), "env", "an environment variable; may be repeated")
	flags.StringVar(&image, "image", "", "the `IMAGE` or archive to run in; without a command, it runs its own")
	flags.StringVar(&login, "image-secret", "", "the `SECRET` that holds USER:PASSWORD for the image's registry")
	flags.StringArrayVar(&packages, "package", nil, "the `PATH` of a file or folder to put in the task's folder; may be repeated")
	flags.StringArrayVar(&spec.Constraints, "constraint", nil, "a `CEL` expression that the machine must match; may be repeated")
	completeFlag(verb, "owner", a.completeEach(a.ownerNames))
	completeFlag(verb, "pool", a.completeEach(a.poolNames))
	completeFlag(verb, "alloc", a.completeEach(a.allocSetNames))
	return verb
}

// oneTask completes and checks the spec that the flags began.
func oneTask(spec *cell.JobSpec, packages []string) (*jobfile.File, error) {
	unique := strings.ToLower(rand.Text()[:generatedSize])
	if spec.Name == "" {
		spec.Name = "run-" + unique
	} else {
		spec.Env[runVariable] = unique
	}
	file := &jobfile.File{Spec: &api.JobFile{Jobs: []*cell.JobSpec{spec}}, Archives: map[string]*jobfile.Archive{}}
	var problems []error
	for _, path := range packages {
		archive, err := jobfile.Pack(path)
		if err != nil {
			problems = append(problems, err)
			continue
		}
		spec.Packages, file.Archives[archive.Digest] = append(spec.Packages, archive.Package()), archive
	}
	if path := spec.Image.GetReference(); jobfile.IsArchive(path) {
		archive, err := jobfile.Pack(path)
		if err == nil {
			err = archive.CheckImage()
		}
		if err != nil {
			return nil, err
		}
		spec.Image.Reference, spec.Image.Archive, file.Archives[archive.Digest] = "", archive.Package(), archive
	}
	for _, problem := range spec.Problems(constraints.Check) {
		problems = append(problems, errors.New(problem.String()))
	}
	return file, errors.Join(problems...)
}

func (a *app) runTask(ctx context.Context, file *api.JobFile) error {
	// Output that nobody reads any more must stop the job, not just this process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// After Ctrl-C there is still a job to stop and its last words to show.
	undisturbed := context.WithoutCancel(ctx)
	spec := file.Jobs[0]
	if _, err := operate.Call(undisturbed, a.session, a.session.Master.Submit, &api.SubmitRequest{RequestId: operate.NewRequestID(), File: file}); err != nil {
		return err
	}
	name := spec.WithDefaults(a.user).JobName()
	stop := func() error {
		_, err := operate.Call(undisturbed, a.session, a.session.Master.Stop, &api.StopRequest{RequestId: operate.NewRequestID(), Jobs: []string{name}})
		return err
	}

	var job *api.JobStatus
	var outputErr error
	ended := make(chan struct{})
	group, following := errgroup.WithContext(undisturbed)
	group.Go(func() (err error) {
		defer close(ended)
		job, err = a.session.WaitEnded(following, name)
		return err
	})
	group.Go(func() error {
		if outputErr = a.session.FollowOutput(following, name); errors.Is(outputErr, syscall.EPIPE) {
			return cmp.Or(stop(), error(taskStatus{exit.Silently(brokenPipe)}))
		}
		return nil // The task's fate says more than a log that could not be read.
	})
	group.Go(func() error {
		select {
		case <-ended:
			return nil
		case <-ctx.Done():
			a.console.Say("Stopping %s. Press Ctrl-C again not to wait for it.", name)
			return stop()
		}
	})
	switch err := group.Wait(); {
	case err != nil:
		return err
	case job.State == "stopped" && ctx.Err() != nil:
		return taskStatus{exit.Silently(exit.Interrupted)}
	}
	return cmp.Or(outcome(job, spec.Argv), outputErr)
}

// outcome returns how the task ended, with a message only where its exit status does not say it all.
func outcome(job *api.JobStatus, argv []string) error {
	failure := job.GetFailure()
	code := int(failure.GetExitCode())
	switch {
	case job.State == "succeeded":
		return nil
	case job.State == "stopped":
		return fmt.Errorf("%s was stopped", job.Name)
	case code == 0:
		return fmt.Errorf("%s failed: %s", job.Name, failure.GetReason())
	case failure.Reason == fmt.Sprintf("exited with status %d", code):
		return taskStatus{exit.Silently(code)}
	case code == notFoundCode && len(argv) == 1 && strings.Contains(argv[0], " "):
		return taskStatus{exit.Errorf(code, "%s\nFor a shell command: borgcfg run -- sh -c '...'", failure.Reason)}
	}
	return taskStatus{exit.Errorf(code, "%s", failure.Reason)}
}
