package schedulers

import (
	"cmp"
	"fmt"
	"time"

	"al.essio.dev/pkg/shellescape"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// explainAnchor reports whether the job's first pending task is tied down by its data, and if so explains that.
func explainAnchor(c *state.Cell, job *state.Job, explanation *api.Explanation, waiting string, now time.Time) bool {
	index, _ := job.NextPending(0)
	anchor := c.AnchorOf(job, index)
	m := anchor.Machine
	switch {
	case anchor.Trouble != nil:
		explanation.Outlook, explanation.Summary = notYet, fmt.Sprintf("%s: task %d cannot start, because %s %s.", waiting, index, anchor.Data, anchor.Phrase)
		if anchor.Remedy != "" {
			explanation.Outlook, explanation.Remedies = blocked, []string{anchor.Remedy + "."}
		}
	case m == nil:
		return false
	case state.Check(job, m, now).Cause == state.Fits:
		explanation.Outlook, explanation.Summary = notYet, fmt.Sprintf("%s, and about to be placed on %s, which has %s.", waiting, m.Name, anchor.Data)
	default:
		s := &survey{cell: c, job: job, now: now, nearest: m}
		explanation.Outlook, explanation.Behind = blocked, s.behind()
		explanation.Summary = fmt.Sprintf("%s: task %d is pinned to %s by %s, and %[3]s %[5]s.", waiting, index, m.Name, anchor.Data, s.describeMachine(m))
		if m.Suits(job.Class) && !job.AtLimitOn(m) && m.MayComeFree(job.Class, 1) {
			explanation.Outlook = notYet
		}
		change := cmp.Or(s.changeFor(state.Check(job, m, now), m), "Make room on "+m.Name)
		explanation.Remedies = []string{change + ": no other machine has its data."}
	}
	return true
}

// anchorNote follows the summary of a job that has nothing pending.
func anchorNote(job *state.Job) string {
	if !job.Active() || !job.Spec.Anchored() {
		return ""
	}
	return " Each of its tasks is pinned to its machine by its volumes, and stays there through a drain or a loss."
}

// describeMountCause is describeCause for the causes that have a Mount.
func describeMountCause(refusal state.Refusal, t *tally) (word, predicate string) {
	switch path := refusal.Mount.HostPath; refusal.Cause {
	case state.PathBarred:
		return "host_path", plural(t.machines, "does", "do") + " not allow the host path " + path
	case state.PathWritten:
		return "host_path", fmt.Sprintf("already %s a task that writes in %s", plural(t.machines, "has", "have"), path)
	}
	return "volume", plural(t.machines, "is", "are") + " ephemeral, and so cannot keep a volume"
}

func changeForMount(cause state.Cause, mount *cell.Mount, example *state.Machine) string {
	switch cause {
	case state.PathBarred:
		return fmt.Sprintf("Have an operator start the borglet of %s, and any like it, with --allow-path %s", example.Name, shellescape.Quote(mount.HostPath))
	case state.PathWritten:
		return "Give " + mount.HostPath + " read_only = True"
	}
	return ""
}
