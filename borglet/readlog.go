package borglet

import (
	"errors"
	"io/fs"
	"path/filepath"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borglet/keeper"
	"borgcell/borglet/logs"
	"borgcell/cell"
	"borgcell/cell/api"
)

func (s *service) ReadLog(request *api.ReadLogRequest, stream api.Borglet_ReadLogServer) error {
	a := s.agent
	key := keeper.Key{Placement: request.PlacementId, Restarts: request.Restarts}
	source, dir, err := a.logSource(key, request)
	if err != nil {
		return err
	}
	offsets := logs.Offsets{request.StdoutOffset, request.StderrOffset}
	if request.TailBytes > 0 {
		offsets.SkipToTail(dir, uint64(request.TailBytes))
	}
	for {
		// Looking before reading means that nothing can happen unnoticed in between.
		var view logView
		if err := a.ask(func() { view = a.viewLog(key, request.Follow) }); err != nil {
			return status.Error(codes.Unavailable, err.Error())
		}
		if view.gone != nil {
			return view.gone
		}
		// A launch that never got as far as a process has no folder, and an empty log.
		if err := logs.Read(dir, &offsets, stream.Send); errors.Is(err, fs.ErrNotExist) && view.ran && dir == a.folder.Launch(key) {
			return errLogGone
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if view.changed == nil {
			return nil
		}
		seen := offsets
		a.do(func() { a.keeper.Watch(source, seen) })
		select {
		case <-view.changed:
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}

// logSource returns whose output of a launch a request asks for, and its folder.
func (a *agent) logSource(key keeper.Key, request *api.ReadLogRequest) (source keeper.Key, dir string, err error) {
	if request.Check {
		return key, filepath.Join(a.folder.Launch(key), checkLog), nil
	}
	if request.Sidecar != "" {
		if err := cell.CheckLabel(request.Sidecar); err != nil {
			return key, "", status.Error(codes.InvalidArgument, err.Error())
		}
		key = key.Sidecar(request.Sidecar)
	}
	return key, a.folder.Launch(key), nil
}

var errLogGone = status.Error(codes.NotFound, "the machine no longer has that log")

// logView is how a launch stands, for a reader of its log.
type logView struct {
	gone error
	// ran means that the launch certainly had a process.
	ran bool
	// changed is nil if there is nothing to wait for.
	changed chan struct{}
}

func (a *agent) viewLog(key keeper.Key, follow bool) (view logView) {
	t, progress := a.tasks[key.Placement], a.retained.ends[key.Placement]
	if t != nil {
		progress = t.progress()
	}
	if progress == nil {
		return logView{gone: errLogGone}
	}
	if progress.Restarts >= keptLaunches && key.Restarts <= progress.Restarts-keptLaunches {
		return logView{gone: status.Errorf(codes.NotFound, "the machine keeps the logs of only the last %d launches of a task", keptLaunches)}
	}
	current := key.Restarts == progress.Restarts
	over := progress.Phase == cell.Progress_ENDED || key.Restarts < progress.Restarts || current && progress.Phase == cell.Progress_BACKOFF
	view.ran = current && (progress.Pid != 0 || over && progress.Exit.GetCause() == cell.Exit_EXITED)
	if follow && !over {
		if t.changed == nil {
			t.changed = make(chan struct{})
		}
		view.changed = t.changed
	}
	return view
}
