package verbs

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/operate"
)

var volumeOperand = operand{"VOLUME", subjectOperand.check}

func (a *app) volume() *cobra.Command {
	var yes bool
	request := &api.DeleteVolumeRequest{}
	remove := &cobra.Command{
		Use:   "delete VOLUME",
		Short: "Delete a volume and its data",
		Long: `Delete a volume and its data, for good. On a terminal it asks first.

NAME or OWNER/NAME deletes the volumes of all task indexes, and NAME/INDEX one.
A volume that a task has is refused. A job that still names it gets a new, empty one.`,
		Example:           "  borgcfg volume delete cache\n  borgcfg volume delete db/2 --machine m7",
		Args:              takes(1, volumeOperand),
		ValidArgsFunction: a.completeFirst(a.volumeNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			if request.Name = args[0]; !yes && a.console.CanAsk() {
				if err := a.confirmDeletion(ctx, request.Name, request.Machine); err != nil {
					return err
				}
			}
			request.RequestId = operate.NewRequestID()
			reply, err := operate.Call(ctx, a.session, a.session.Master.DeleteVolume, request)
			for _, volume := range reply.GetVolumes() {
				a.console.Say("Deleting %s from %s.", volume.Name, volume.Machine)
			}
			return err
		}),
	}
	remove.Flags().StringVar(&request.Machine, "machine", "", "delete only what is on this `MACHINE`")
	remove.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	completeFlag(remove, "machine", a.completeEach(a.machineNames))
	return family("volume delete", "Delete the folders that outlive tasks", "what to do", remove)
}

func (a *app) confirmDeletion(ctx context.Context, name, machine string) error {
	plan, err := operate.Call(ctx, a.session, a.session.Master.DeleteVolume, &api.DeleteVolumeRequest{Name: name, Machine: machine, DryRun: true})
	if err == nil {
		err = view.Volumes(plan.Volumes).Write(a.console.Err)
	}
	if err != nil {
		return err
	}
	agreed, err := a.console.Confirm(ctx, "This destroys the data of "+cell.Count(len(plan.Volumes), "volume")+". Go ahead?")
	if err == nil && !agreed {
		err = errors.New("nothing was deleted")
	}
	return err
}

func (a *app) getVolumes() *cobra.Command {
	return kind(a, "volumes", "Volumes, with their machines and the tasks that have them", &volumeOperand, a.volumeNames, view.Volumes).Command
}

func (a *app) volumeNames(ctx context.Context, typed string) ([]string, error) {
	names, err := listNames(ctx, a, a.session.Master.ListVolumes, (*api.VolumePage).GetVolumes, (*api.VolumeStatus).GetName)
	return namesOf(names, func(name string) string { return a.asTyped(name, typed) }), err
}
