package borglet

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"borgcell/borglet/health"
	"borgcell/borglet/logs"
	"borgcell/cell"
)

const (
	// checkLog is the folder, in a launch's, that holds the output of its command check when that last failed.
	checkLog       = "check"
	mostCheckWords = 16 * cell.KiB
)

// commandProbe never has two runs at once, so a command that cannot be killed does not pile up.
func (a *agent) commandProbe(t *task, check *cell.HealthCheck) health.Probe {
	key, argv := t.key(), t.argvOf(check.Shell, check.Argv)
	var unkillable *guest
	return func(ctx context.Context) error {
		if unkillable != nil {
			select {
			case <-unkillable.gone:
			default:
				return errors.New("its command hangs, and cannot be killed")
			}
		}
		var output tail
		g := a.newGuest(key)
		end, err := g.run(ctx, argv, &output)
		switch {
		case errors.Is(err, errUnkillable):
			unkillable = g
			return err
		case err != nil:
			return fmt.Errorf("%w: %s", health.ErrUndecided, validText(err.Error()))
		case end.Cause == cell.Exit_EXITED && end.Code == 0:
			return nil
		case !errors.Is(ctx.Err(), context.Canceled):
			_ = logs.Replace(filepath.Join(a.folder.Launch(key), checkLog), output) // The verdict stands without it.
		}
		if end.Cause == cell.Exit_EXITED {
			return errors.New("its command " + strings.Replace(end.Reason, "killed", "was killed", 1))
		}
		return errors.New(validText(end.Reason))
	}
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	*t = append(*t, data...)
	*t = (*t)[max(len(*t)-int(mostCheckWords), 0):]
	return len(data), nil
}
