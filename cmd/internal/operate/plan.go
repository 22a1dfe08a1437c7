package operate

import (
	"fmt"
	"io"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/jobfile"
	"borgcell/cmd/internal/console"
)

// A brief plan leaves the rest of a long text's difference to `borgcfg diff`.
const briefTextLines = 40

// WritePlan writes the changes of a dry run for people. Unless full, a new job takes one line.
func WritePlan(w io.Writer, plan []*api.JobChange, full bool) error {
	var lines []string
	for _, change := range plan {
		lines = append(lines, headline(change))
		before := change.Before
		switch change.Action {
		case api.JobChange_UNCHANGED, api.JobChange_ORPHAN, api.JobChange_PRUNE:
			continue
		case api.JobChange_CREATE:
			if before = nil; !full {
				continue
			}
		}
		for _, d := range jobfile.Compare(before, change.After) {
			if d.Name != "name" && d.Name != "owner" { // The headline has them.
				text := differenceLines(d, full)
				if change.Action == api.JobChange_UPDATE && change.After.GetCron() == nil {
					text[0] += " (" + string(effectIn(change, d.Effect)) + ")"
				}
				lines = append(lines, text...)
			}
		}
	}
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(console.Escape(line) + "\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// effectIn settles what a new size does, as far as the dry run tells.
func effectIn(change *api.JobChange, effect cell.Effect) cell.Effect {
	switch {
	case effect != cell.Resize:
		return effect
	case !change.After.ResizesInPlace(change.Before) && change.After.Anchored():
		return cell.Restart
	case !change.After.ResizesInPlace(change.Before):
		return cell.Move
	case change.Disrupted == 0:
		return cell.InPlace
	}
	return effect
}

func headline(change *api.JobChange) string {
	var effect string
	if change.Disrupted > 0 {
		effect = " (disrupts " + cell.Count(change.Disrupted, "task") + ")"
	}
	if change.Action == api.JobChange_RERUN && proto.Equal(change.Before, change.After) {
		return "~ " + change.Name + ": what it waits for has changed, so it runs anew"
	}
	switch change.Action {
	case api.JobChange_CREATE:
		return fmt.Sprintf("+ %s: new %s", change.Name, describe(change.After))
	case api.JobChange_UPDATE:
		if change.After.GetCron() != nil {
			effect = ", from its next run on"
		}
		return "~ " + change.Name + ": changed" + effect
	case api.JobChange_RERUN:
		return "~ " + change.Name + ": changed since it ran, so it runs anew"
	case api.JobChange_REPLACE:
		return "~ " + change.Name + ": changed while it runs, so it must stop and run anew" + effect
	case api.JobChange_ORPHAN:
		return "? " + change.Name + ": no longer in the file, and left as it is (--prune stops it)"
	case api.JobChange_PRUNE:
		return "- " + change.Name + ": no longer in the file, so it goes down" + effect
	}
	return "= " + change.Name + ": unchanged"
}

// describe says what a job is, as in "service, 3 tasks of cpu 1, ram 1GiB".
func describe(spec *cell.JobSpec) string {
	kind, unit := "service", "task"
	switch {
	case spec.GetKind() == cell.JobSpec_ALLOC_SET:
		kind, unit = "alloc set", "alloc"
	case spec.GetEveryMachine():
		kind = "service on every machine"
	case spec.GetCron() != nil:
		kind = "cron job"
	case spec.GetGang():
		kind = "gang"
	case spec.GetKind() == cell.JobSpec_BATCH:
		kind = "batch job"
	}
	text := fmt.Sprintf("%s, %s of %s", kind, cell.Count(spec.GetReplicas(), unit), spec.GetResources().Amount())
	if spec.GetAlloc() != "" {
		text += ", inside " + spec.GetAlloc()
	}
	return text
}

func differenceLines(d jobfile.Difference, full bool) []string {
	switch {
	case d.Before.Lines || d.After.Lines:
	case d.Before.Value == "":
		return []string{fmt.Sprintf("    + %s: %s", d.Name, d.After.Value)}
	case d.After.Value == "":
		return []string{fmt.Sprintf("    - %s: %s", d.Name, d.Before.Value)}
	default:
		return []string{fmt.Sprintf("    ~ %s: %s -> %s", d.Name, d.Before.Value, d.After.Value)}
	}
	sign := "~"
	if d.Before.Value == "" {
		sign = "+"
	} else if d.After.Value == "" {
		sign = "-"
	}
	lines := []string{fmt.Sprintf("    %s %s:", sign, d.Name)}
	unified := string(diff.Diff("", []byte(d.Before.Value), "", []byte(d.After.Value)))
	if unified == "" {
		return lines
	}
	const header = 3
	changed := strings.Split(strings.TrimSuffix(unified, "\n"), "\n")[header:]
	for i, line := range changed {
		if !full && i == briefTextLines {
			return append(lines, fmt.Sprintf("        ... and %s, which borgcfg diff shows", cell.Count(len(changed)-i, "more line")))
		}
		if sign == "~" || !strings.HasPrefix(line, "@@") {
			lines = append(lines, "        "+strings.ReplaceAll(line, "\t", "    "))
		}
	}
	return lines
}
