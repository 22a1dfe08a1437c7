package borgmaster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/packages"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/constraints"
	"borgcell/state"
)

const (
	maxProblems     = 50
	maxSourceLength = 4096
)

func (userAPI) Submit(ctx context.Context, request *api.SubmitRequest) (*api.SubmitReply, error) {
	c, reply := callOf(ctx), &api.SubmitReply{}
	// Checking, and compiling CEL, happen here, where they hold up nobody else's commit.
	if err := c.prepareInTurn(ctx, request); err != nil {
		return nil, err
	}
	if err := c.pinImages(ctx, request.File.Jobs); err != nil {
		return nil, err
	}
	if request.DryRun {
		request.RequestId = ""
	} else if err := c.secure(ctx, request.File.Jobs); err != nil {
		return nil, err
	}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) (err error) {
		reply.Changes, err = tx.Submit(request)
		return err
	})
}

func (c call) prepareInTurn(ctx context.Context, request *api.SubmitRequest) error {
	done, err := c.limits.checks.Take(ctx, accountOf(c.who))
	if err != nil {
		return err
	}
	defer done()
	return c.prepare(request)
}

// prepare checks a submission and fills in its defaults.
func (c call) prepare(request *api.SubmitRequest) error {
	switch {
	case request.File == nil:
		return status.Error(codes.InvalidArgument, "the submission has no file")
	case len(request.File.Jobs) > cell.MaxJobsPerFile:
		return status.Errorf(codes.InvalidArgument, "the file has %d jobs, and the limit is %d", len(request.File.Jobs), cell.MaxJobsPerFile)
	case int64(proto.Size(request.File)) > cell.MaxFileSpecSize:
		return status.Errorf(codes.InvalidArgument, "the jobs are over the limit of %s together", cell.FormatSize(cell.MaxFileSpecSize))
	case len(request.Source) > maxSourceLength:
		return status.Errorf(codes.InvalidArgument, "the file's name is longer than %d bytes", maxSourceLength)
	}
	var problems []string
	defined := map[string]bool{}
	for i, written := range request.File.Jobs {
		spec := written.WithDefaults(c.who.Owner())
		for _, problem := range written.Problems(constraints.Check) {
			problems = append(problems, fmt.Sprintf("job %.63q: %s: %s", spec.Name, problem.Field, problem.Message))
		}
		if err := spec.Cron.PinZone(); err != nil && problems == nil {
			problems = append(problems, err.Error())
		}
		if defined[spec.JobName()] {
			problems = append(problems, fmt.Sprintf("job %.63q is defined twice", spec.Name))
		}
		request.File.Jobs[i], defined[spec.JobName()] = spec, true
	}
	if problems != nil {
		return status.Error(codes.InvalidArgument, strings.Join(problems[:min(len(problems), maxProblems)], "\n"))
	}
	return nil
}

// secure sees to it that jobs will find their packages, whichever master is lost.
func (c call) secure(ctx context.Context, jobs []*cell.JobSpec) error {
	if err := c.headroom.check(); err != nil {
		return err
	}
	keys := map[packages.Key]struct{}{}
	for _, spec := range jobs {
		for _, pkg := range spec.Uploads() {
			if err := c.mayActFor(spec.Owner); err != nil { // Or the next answer would tell what packages others have.
				return err
			}
			key := packages.Key{Owner: spec.Owner, Digest: pkg.Digest}
			if err := c.obtain(ctx, key); status.Code(err) == codes.NotFound {
				return status.Errorf(codes.FailedPrecondition, "the package %q of %s has not been uploaded: submit the job file itself, which does that", pkg.Name, spec.JobName())
			} else if err != nil {
				return err
			}
			keys[key] = struct{}{}
		}
		if spec.ForEach != nil {
			if _, err := c.linesOf(ctx, spec); err != nil {
				return err
			}
		}
	}
	return c.spread(ctx, slices.Collect(maps.Keys(keys)))
}
