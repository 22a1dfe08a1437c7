package borglet

import (
	"context"
	"errors"

	"borgcell/borglet/isolate"
)

// Halt is Shutdown for the tasks that an ended borglet has left running. It needs no master, and listens for none.
func Halt(ctx context.Context, c Config) error {
	if _, _, err := Identify(c.Dir); err != nil {
		return err
	}
	if c.Cgroup.Check() != nil { // It has gone since the borglet ran, and its tasks with it.
		c.Cgroup = isolate.Here
	}
	b, err := configure(c)
	if err != nil {
		return err
	}
	if err = b.open(); err == nil {
		b.enrolment, err = loadEnrolment(b.folder.path(enrolmentFile))
	}
	if err == nil {
		b.address = b.enrolment.Address
		err = b.resume(context.WithoutCancel(ctx))
	}
	if err == nil {
		// Unlike Shutdown, it leaves the tasks' folders for the next start.
		err = b.agent.shutDown(ctx)
	}
	return errors.Join(err, b.Close())
}
