package borgmaster

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/link"
	"borgcell/borgmaster/packages"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

func (userAPI) Copy(request *api.CopyRequest, stream api.Master_CopyServer) error {
	ctx := stream.Context()
	c := callOf(ctx)
	var tasks taskRange
	var outputs []*cell.Output
	var declared, over bool
	name, err := c.readTasks(ctx, request.Name, func(name cell.Name, job *state.Job, found taskRange) {
		tasks = found
		// A folder that holds outputs stands for them, but "." of one task is its whole folder.
		all := request.Path == "" || request.Path == "." && tasks.end-tasks.first > 1
		declared = slices.ContainsFunc(job.Spec.Outputs, func(output string) bool {
			return all || request.Path != "." && (cell.Within(request.Path, output) || cell.Within(output, request.Path) && !name.IsTask)
		})
		over = job.EndedMs != 0 || job.GivenUp() || name.IsTask && views.TaskState(job, tasks.first) == views.Failed
		for index := tasks.first; declared && index < tasks.end; index++ {
			if output := job.Output(index); output != nil {
				outputs = append(outputs, output)
			}
		}
	})
	if err != nil {
		return err
	}
	if err := c.mayActFor(name.Owner); err != nil {
		return err
	}
	if err := cell.CheckLocalPath(request.Path); err != nil && request.Path != "" && request.Path != "." {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	switch {
	case len(outputs) > 0:
		return c.copyOutputs(name.Owner, outputs, request.FromIndex, stream)
	case request.Path != "" && tasks.end-tasks.first == 1:
		return c.copyFromFolder(tasks, request.Path, stream)
	case declared && over:
		return status.Errorf(codes.NotFound, "%s has no outputs, since it did not succeed: see borgcfg status %s", request.Name, tasks.job)
	case declared:
		return status.Errorf(codes.NotFound, "%s has no outputs yet: they are collected when a task succeeds", request.Name)
	case request.Path == "":
		return status.Errorf(codes.NotFound, "%s declares no outputs: name a file in a task's folder, as in %s:PATH", tasks.job, cell.TaskName(tasks.job, tasks.first))
	}
	return status.Errorf(codes.NotFound, "%q is not among the outputs of %s: to copy it from a task's folder, name one, as in %s", request.Path, tasks.job, cell.TaskName(tasks.job, 0))
}

func (c call) copyOutputs(owner string, outputs []*cell.Output, from uint32, stream api.Master_CopyServer) error {
	for _, output := range outputs {
		if output.Index < from {
			continue
		}
		key := packages.Key{Owner: owner, Digest: output.Digest}
		err := c.obtain(stream.Context(), key)
		if err == nil {
			err = c.sendPackage(key, func(piece *api.PackageData) error {
				return stream.Send(&api.CopyData{Index: output.Index, Data: piece.Data})
			})
		}
		if err == nil {
			err = stream.Send(&api.CopyData{Index: output.Index, Last: true})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyFromFolder reads that of the placement whose log `logs` would show.
func (c call) copyFromFolder(task taskRange, path string, stream api.Master_CopyServer) error {
	ctx, name := stream.Context(), cell.TaskName(task.job, task.first)
	found, err := (&logRelay{call: c, job: task.job, request: &api.LogsRequest{}}).launchesOf(ctx, task.first)
	if err != nil {
		return err
	}
	p := found.placement(found.latest(false).GetPlacementId())
	if p == nil {
		return status.Errorf(codes.NotFound, "%s has not started, so it has no folder", name)
	}
	var reachable bool
	c.view.Read(func(view *state.Cell) {
		reachable = view.Machine(p.Machine) != nil && !view.Machine(p.Machine).Unreachable
	})
	if !reachable {
		return status.Errorf(codes.FailedPrecondition, "the folder of %s is on %s, which is unreachable or forgotten", name, p.Machine)
	}
	files, err := c.openFiles(ctx, &api.RelayFilesRequest{Machine: p.Machine, Files: &api.ReadFilesRequest{PlacementId: p.Id, Path: path}})
	if err == nil {
		err = receiveAll(files, func(piece *api.FileData) error { return stream.Send(&api.CopyData{Index: p.Index, Data: piece.Data}) })
	}
	if err != nil {
		return status.Errorf(status.Code(err), "%s on %s: %s", name, p.Machine, link.Cause(err))
	}
	return stream.Send(&api.CopyData{Index: p.Index, Last: true})
}
