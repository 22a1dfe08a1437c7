package verbs

import (
	"context"
	"errors"
	"fmt"
	"os/user"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/operate"
)

func (a *app) mapOwner() *cobra.Command {
	var uid, gid uint32
	var groups []uint32
	var reset bool
	verb := &cobra.Command{
		Use:   "map OWNER {--uid USER --gid GROUP [--groups A,B] | --reset}",
		Short: "Run a user's or a team's tasks as a real Unix user",
		Long: `Run a user's or a team's tasks as a real Unix user, such as one who has data on NFS.

Give numbers, or names that this computer knows: the cell keeps only the numbers.
Tasks that have been placed already stay as they are.`,
		Example:               "  borgcfg user map ann --uid ann --gid staff --groups 2001,datasets\n  borgcfg user map ann --reset",
		DisableFlagsInUseLine: true,
		Args: cobra.MatchAll(takes(1, ownerOperand), func(verb *cobra.Command, _ []string) error {
			if given := verb.Flags().Changed; !reset && (!given("uid") || !given("gid")) {
				return errors.New("missing --uid and --gid, or --reset")
			}
			return nil
		}),
		ValidArgsFunction: a.completeFirst(a.ownerNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			request := &api.MapOwnerRequest{RequestId: operate.NewRequestID(), Owner: args[0]}
			whom := "the cell's own user for that owner"
			if !reset {
				request.Unix = &cell.UnixUser{Uid: uid, Gids: append([]uint32{gid}, groups...)}
				whom = view.UnixUser(request.Unix)
			}
			_, err := operate.Call(ctx, a.session, a.session.Master.MapOwner, request)
			if err == nil {
				a.console.Say("New tasks of %s run as %s.", request.Owner, whom)
			}
			return err
		}),
	}
	flags := verb.Flags()
	flags.Var(flagOf(&uid, "USER", parseUID), "uid", "the Unix user")
	flags.Var(flagOf(&gid, "GROUP", parseGID), "gid", "the group that new files get")
	flags.Var(parsedFlag{"A,B", func(text string) error {
		for name := range strings.SplitSeq(text, ",") {
			group, err := parseGID(name)
			if err != nil {
				return err
			}
			groups = append(groups, group)
		}
		return nil
	}}, "groups", "other groups")
	flags.BoolVar(&reset, "reset", false, "go back to the user that the cell chose")
	for _, name := range []string{"uid", "gid", "groups"} {
		verb.MarkFlagsMutuallyExclusive("reset", name)
		completeFlag(verb, name, cobra.NoFileCompletions)
	}
	return verb
}

func parseUID(text string) (uint32, error) {
	return parseID("user", text, user.Lookup, func(account *user.User) string { return account.Uid })
}

func parseGID(text string) (uint32, error) {
	return parseID("group", text, user.LookupGroup, func(group *user.Group) string { return group.Gid })
}

func parseID[Entry any](kind, text string, lookUp func(name string) (Entry, error), idOf func(Entry) string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		if entry, lookUpErr := lookUp(text); lookUpErr == nil {
			id, err = strconv.ParseUint(idOf(entry), 10, 32) // On Windows it is no number.
		}
	}
	if err != nil {
		return 0, fmt.Errorf("this computer knows no Unix %s %q: give its number", kind, text)
	}
	return uint32(id), nil
}
