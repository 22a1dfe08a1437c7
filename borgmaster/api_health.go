package borgmaster

import (
	"context"
	"slices"
	"time"

	"borgcell/borgmaster/health"
	"borgcell/borgmaster/history"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// Health is the leader's, which hears from every master and knows what machines have reclaimed.
func (userAPI) Health(ctx context.Context, _ *api.HealthRequest) (reply *api.CellHealth, err error) {
	c := callOf(ctx)
	situation := health.Situation{Now: time.Now(), User: c.who.Name, Masters: c.term.masterHealth()}
	// Neither of these failing may hide what else is wrong.
	used, _ := c.presentUsage(ctx)
	if c.backups.Load().GetEveryMs() == 0 {
		_ = c.history.Scan(ctx, history.Filter{Kinds: []string{backupEvent}}, nil, func(_ history.Place, event *cell.Event) bool {
			situation.LastManualBackup = time.UnixMilli(event.AtMs)
			return false
		})
	}
	_, err = c.read(ctx, func(view *state.Cell) error {
		situation.Cell, reply = view, health.Totals(view, used)
		reply.State, reply.Findings = health.Examine(situation)
		reply.Cell, reply.User, reply.Role, reply.Masters = c.Cell(), c.who.Name, view.RoleOf(c.who.Name), c.describeMasters(view)
		return nil
	})
	return reply, err
}

func (t *term) masterHealth() (masters []health.Master) {
	walledOff := t.shard.Assignment().WalledOff
	for _, peer := range t.member.Roster().Peers {
		master := health.Master{Address: t.addressOf(peer), Voter: !peer.Learner}
		switch standing, silence := t.followers.standingOf(peer.ID); {
		case peer.ID == t.member.ID():
			master.Standing = t.standing()
		case silence > 0:
			master.Down = true
		default:
			master.Standing = standing
		}
		if slices.Contains(walledOff, peer.ID) {
			master.WalledOff = peer.Address
		}
		masters = append(masters, master)
	}
	return masters
}
