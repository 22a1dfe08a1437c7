package verbs

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/operate"
)

var teamOperand = operand{"TEAM", cell.CheckLabel}

func (a *app) team() *cobra.Command {
	return family("team {set|add|remove}", "Make teams, and set their members and shares", "what to do", a.setTeam(),
		a.changeMembers("add", "Add users to a team, which is created if need be", func(users []string) *api.SetTeamRequest {
			return &api.SetTeamRequest{AddMembers: users}
		}),
		a.changeMembers("remove", "Remove users from a team", func(users []string) *api.SetTeamRequest {
			return &api.SetTeamRequest{RemoveMembers: users}
		}))
}

func (a *app) setTeam() *cobra.Command {
	request := &api.SetTeamRequest{Minimum: &cell.Limits{}}
	verb := &cobra.Command{
		Use:   "set TEAM",
		Short: "Create a team, or change its weight and minimum",
		Long: `Create a team, or change its weight and minimum. What is not named stays as it is.

Owners whose tasks wait at the same priority get shares of the cell in proportion
to their weights. A team that has less than its minimum in the batch band takes
room back from other owners' batch tasks.`,
		Example:           "  borgcfg team set search --weight 2 --min-cpu 64",
		Args:              takes(1, teamOperand),
		ValidArgsFunction: a.completeFirst(a.teamNames),
		RunE:              a.connected(func(ctx context.Context, args []string) error { return a.changeTeam(ctx, args[0], request) }),
	}
	verb.Flags().Var(flagOf(&request.Weight, "WEIGHT", parseWeight), "weight", "its share, against a user's 1 (default 1)")
	for d := range cell.Dimensions {
		verb.Flags().Var(limitFlag(request.Minimum, d, d.Parse), "min-"+d.String(), "the "+d.String()+" that it is guaranteed; 0 for none")
	}
	return verb
}

func parseWeight(text string) (*float64, error) {
	weight, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(weight) || math.IsInf(weight, 0) || weight <= 0 {
		return nil, errors.New("write a number above zero, such as 2 or 0.5")
	}
	return &weight, nil
}

func (a *app) changeMembers(name, short string, request func(users []string) *api.SetTeamRequest) *cobra.Command {
	return &cobra.Command{
		Use:               name + " TEAM USER...",
		Short:             short,
		Args:              takesMany(teamOperand, userOperand),
		ValidArgsFunction: a.completeFirstThen(a.teamNames, a.completeEach(a.userNames)),
		RunE:              a.connected(func(ctx context.Context, args []string) error { return a.changeTeam(ctx, args[0], request(args[1:])) }),
	}
}

func (a *app) changeTeam(ctx context.Context, name string, request *api.SetTeamRequest) error {
	request.RequestId, request.Name = operate.NewRequestID(), name
	team, err := operate.Call(ctx, a.session, a.session.Master.SetTeam, request)
	if err != nil {
		return err
	}
	minimum := "no minimum"
	if team.Minimum.Any() {
		minimum = "a minimum of " + team.Minimum.Text()
	}
	a.console.Say("The team %s has weight %g and %s. Members: %s.", team.Name, team.Weight, minimum, cmp.Or(strings.Join(team.Members, ", "), "none"))
	return nil
}
