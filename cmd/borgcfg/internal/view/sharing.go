package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
)

// Users makes the table of `get users`.
func Users(users []*api.UserStatus) *Table {
	return tableOf(users, func(user *api.UserStatus) []string {
		return []string{user.Name, user.Role, user.State, strings.Join(user.Teams, ","), UnixUser(user.Unix)}
	}, "NAME", "ROLE", "STATE", "TEAMS", "RUNS-AS")
}

// Teams makes the table of `get teams`.
func Teams(teams []*api.TeamStatus) *Table {
	return tableOf(teams, func(team *api.TeamStatus) []string {
		share := fmt.Sprintf("%.0f%%", 100*team.BatchShare)
		if allocated := team.BatchAllocated.Amount(); allocated != (cell.Amount{}) {
			share += " (" + allocated.String() + ")"
		}
		return []string{team.Name, fmt.Sprint(team.Weight), team.Minimum.Text(), share, strings.Join(team.Members, ","), UnixUser(team.Unix)}
	}, "NAME", "WEIGHT", "MINIMUM", "BATCH-SHARE", "MEMBERS", "RUNS-AS")
}

// UnixUser returns UID:GID, followed by any other groups, or "" for nil.
func UnixUser(unix *cell.UnixUser) string {
	if unix == nil {
		return ""
	}
	return fmt.Sprintf("%d:%s", unix.Uid, numbers(unix.Gids))
}

// Quotas makes the table of `get quotas`. Each resource is what is used, over its limit if it has one.
func Quotas(quotas []*api.QuotaStatus) *Table {
	return tableOf(quotas, func(quota *api.QuotaStatus) []string {
		row := []string{quota.Owner, quota.Band, quota.State}
		for d, used := range quota.Used.Amount() {
			var text string
			if limit, limited := quota.Granted.Of(cell.Dimension(d)); limited {
				text = fraction(cell.Dimension(d), used, limit)
			} else if used > 0 {
				text = cell.Dimension(d).Format(used)
			}
			row = append(row, text)
		}
		var expires string
		if quota.Expires != nil {
			expires = console.Moment(quota.Expires.AsTime())
		}
		return append(row, expires)
	}, slices.Concat([]string{"OWNER", "BAND", "STATE"}, dimensionTitles(), []string{"EXPIRES"})...)
}

// Pools makes the table of `get pools`.
func Pools(pools []*api.PoolStatus) *Table {
	return tableOf(pools, func(pool *api.PoolStatus) []string {
		return []string{pool.Name, fmt.Sprint(pool.Machines), cmp.Or(strings.Join(pool.Owners, ","), "(everyone)")}
	}, "NAME", "MACHINES", "OWNERS")
}

// Allocs makes the table of `get allocs`.
func Allocs(allocs []*api.AllocStatus) *Table {
	return tableOf(allocs, func(alloc *api.AllocStatus) []string {
		return slices.Concat([]string{alloc.Name, alloc.State, alloc.Machine}, fullness(alloc.Allocated, alloc.Reserved), []string{strings.Join(alloc.Tasks, ",")})
	}, slices.Concat([]string{"NAME", "STATE", "MACHINE"}, dimensionTitles(), []string{"TASKS"})...)
}
