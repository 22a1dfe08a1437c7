package verbs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cmd/borgcfg/internal/view"
)

var errShownOnce = errors.New("the list has been shown")

// getAddresses is the part of get that shows what the name service says of a job.
func (a *app) getAddresses() *cobra.Command {
	var watch bool
	verb := &cobra.Command{
		Use: "addresses JOB", Aliases: []string{"address", "endpoints"}, Short: "Where a job's healthy tasks are, as DNS and templates have it",
		Args: takes(1, jobOperand), ValidArgsFunction: a.completeFirst(a.jobNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			err := a.session.WatchAddresses(ctx, args[0], func(list cell.Endpoints) error {
				if err := a.showAddresses(list, watch); err != nil || watch {
					return err
				}
				return errShownOnce
			})
			if errors.Is(err, errShownOnce) {
				return nil
			}
			return err
		}),
	}
	verb.Flags().BoolVarP(&watch, "watch", "w", false, "show them again whenever they change; as JSON, one array on each line")
	return verb
}

func (a *app) showAddresses(list cell.Endpoints, watch bool) error {
	switch {
	case a.output.isJSON() && watch:
		line, _ := view.AddressesJSON(list).MarshalJSON() // It holds only strings and numbers.
		_, err := fmt.Fprintf(a.console.Out, "%s\n", line)
		return err
	case a.output.isJSON():
		return view.WriteJSON(a.console.Out, view.AddressesJSON(list))
	case watch:
		a.console.Say("%s: %s", time.Now().Format("15:04:05.000"), cell.Count(len(list), "healthy task"))
	case len(list) == 0:
		a.console.Say("No task is healthy.")
	}
	if len(list) == 0 {
		return nil
	}
	return view.Addresses(list).Write(a.console.Out)
}
