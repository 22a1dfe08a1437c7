package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"borgcell/borgmaster"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

func adminTokenCommand() *cobra.Command {
	var dir string
	request := &api.InviteAdminRequest{RequestId: operate.NewRequestID()}
	command := &cobra.Command{
		Use:   "admin-token --dir FOLDER",
		Short: "Print a token that logs in an admin, for when no admin can make one",
		Long: `Print a token that logs in an admin, alone on standard output.

It is the way back when every admin's credentials have expired or are lost. Run it
on the machine of any running master, as a user who can read the master's folder.
The token works once, within an hour. The user is added, or made an admin, as needed.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if dir == "" {
				return exit.Errorf(exit.Usage, "--dir is required: it names the folder of a master that runs on this machine")
			}
			if err := cell.CheckLabel(request.Name); err != nil {
				return exit.With(exit.Usage, err)
			}
			credentials, err := borgmaster.OperatorCredentials(dir)
			if err != nil {
				return err
			}
			connection, err := client.Connect(credentials)
			if err != nil {
				return err
			}
			defer connection.Close()
			session := &operate.Session{Console: console.Standard(), Addresses: credentials.Masters}
			reply, err := operate.Call(command.Context(), session, api.NewRecoveryClient(connection).InviteAdmin, request)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprintln(session.Console.Out, reply.Token); err != nil {
				return err
			}
			session.Console.Say("The token works once, until %s. To log in as the admin %s, run:", console.Moment(reply.GetStatus().GetExpires().AsTime()), request.Name)
			session.Console.Say("  borgcfg login %s", reply.Token)
			return nil
		},
	}
	command.Flags().StringVar(&dir, "dir", "", "the `FOLDER` of a master that runs on this machine (required)")
	command.Flags().StringVar(&request.Name, "user", "admin", "the `NAME` of the admin")
	return command
}
