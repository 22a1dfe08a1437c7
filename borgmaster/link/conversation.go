package link

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// requestBytes is about the most that one request carries.
const requestBytes = 1 << 20

// conversation is what has been said on one stream.
type conversation struct {
	*link
	number uint64
	// wait is how long the borglet may hold the latest request.
	wait time.Duration
	// told holds the placements that were sent, and whether with a stop.
	told map[uint64]bool
	// resizes holds the version of each that was last sent while it was being resized.
	resizes map[uint64]uint32
	// recalled holds the placements that were sent with a recall.
	recalled map[uint64]bool
	// All of this machine's orders were told when it had had so many, which spares most polls a look at each placement.
	machine *state.Machine
	orders  uint32
	// confirmed holds the ends that are committed, until the borglet is told.
	confirmed []uint64
	// strays holds stops for what the borglet runs and the cell has given up, until it is told.
	strays []*cell.Placement
	// masters is the addresses that the borglet was told.
	masters []string
	renewal *renewal
	// surveyed is set once the borglet has been asked for a survey.
	surveyed bool
	listings listings
	// timed is the number of the first unanswered request with new tasks, or zero, and timedSince when it was sent.
	timed      uint64
	timedSince time.Time

	// The leader has been told of info and of lends under this assignment. It may have missed them under an earlier one.
	under *api.Assignment
	info  *cell.MachineInfo
	lends cell.Amount
}

// nextRequest returns the orders that the borglet has not had, and whether there
// are more than one request holds. With nothing to say it returns nil, unless a poll is due.
func (t *conversation) nextRequest(due bool) (request *api.PollRequest, more bool) {
	request = &api.PollRequest{Placements: t.strays}
	t.strays = nil
	request.Position = t.shard.View.Read(func(c *state.Cell) { more = t.addOrders(c, request) }).Position
	more = t.addAddresses(request) || more
	if !due && len(request.Addresses)+len(request.Unlisted) == 0 && len(request.Placements) == 0 && len(t.confirmed) == 0 && len(request.Survey) == 0 && len(request.DeleteVolumes) == 0 {
		return nil, false
	}
	if masters := t.shard.Masters(); !slices.Equal(masters, t.masters) {
		request.Masters, t.masters = masters, masters
	}
	t.number++
	t.wait = min(max(time.Duration(t.shard.Size())*waitPerMachine, minPollWait), maxPollWait)
	request.WaitMs = uint32(t.wait.Milliseconds())
	request.Number, request.Confirmed, t.confirmed = t.number, t.confirmed, nil
	return request, more
}

func (t *conversation) addOrders(c *state.Cell, request *api.PollRequest) (more bool) {
	m := c.Machine(t.name)
	if m == nil || m.KeyId != t.keyID {
		return false
	}
	request.DeleteVolumes = c.VolumesToDelete(m.Name)
	size, included := 0, map[*cell.Version]bool{}
	for _, p := range t.untold(m) {
		if size > requestBytes {
			return true
		}
		request.Placements, t.told[p.Id] = append(request.Placements, withStopDelay(c, p)), p.Stopping()
		t.listings.want(p.Id, c.VersionOf(p).Spec)
		if p.ResizedFrom != nil {
			t.resizes[p.Id] = p.Version
		}
		if p.Recalled() {
			t.recalled[p.Id] = true
		}
		size += proto.Size(p)
		if version := c.VersionOf(p); !included[version] {
			owner := c.Owner(version.Spec.Owner)
			request.Launches = append(request.Launches, &api.Launch{
				Version: version, Replicas: c.Job(p.JobId).Replicas, Uid: cmp.Or(owner.Unix.GetUid(), owner.Uid), Gids: owner.Unix.GetGids(),
				Roster: c.RosterOf(p),
			})
			size, included[version] = size+proto.Size(version)+proto.Size(c.RosterOf(p)), true
		}
	}
	t.machine, t.orders = m, m.Orders
	t.addUnknown(c, m, request)
	return false
}

// untold is in the order of commits, so that the borglet hears of a stop before what takes its room.
func (t *conversation) untold(m *state.Machine) (news []*cell.Placement) {
	if m == t.machine && m.Orders == t.orders {
		return nil
	}
	for id, p := range m.Placements {
		if stopTold, told := t.told[id]; (!told || stopTold != p.Stopping() || p.Recalled() && !t.recalled[id] || p.ResizedFrom != nil && t.resizes[id] != p.Version) && (!p.Gated || p.Stopping()) {
			news = append(news, p)
		}
	}
	slices.SortFunc(news, func(a, b *cell.Placement) int { return cmp.Compare(a.Id, b.Id) })
	return news
}

// addUnknown comes after the last of the other orders, so that a survey's reply has the fate of every placement in the backup too.
func (t *conversation) addUnknown(c *state.Cell, m *state.Machine, request *api.PollRequest) {
	if m.Survey != cell.Machine_SURVEYED && !t.surveyed {
		request.Survey, t.surveyed = c.Meta().Skipped, true
	}
	// Besides stopping them, this has the borglet report any that it no longer has.
	for id, unknown := range m.Unknown {
		if stopTold, told := t.told[id]; !told || stopTold != unknown.Placement.Stopping() {
			request.Placements, t.told[id] = append(request.Placements, unknown.Placement), unknown.Placement.Stopping()
		}
	}
}

func (t *conversation) noteSent(request *api.PollRequest) {
	if t.timed == 0 && slices.ContainsFunc(request.Placements, func(p *cell.Placement) bool { return p.Progress == nil && !p.Stopping() }) {
		t.timed, t.timedSince = request.Number, time.Now()
	}
}

func (t *conversation) noteAnswer(reply *api.PollReply) {
	if t.shard.Polls.Inc(); t.timed != 0 && reply.Answers >= t.timed {
		t.shard.Latency.Observe(time.Since(t.timedSince).Seconds())
		t.timed = 0
	}
}

// hear commits what is new in a reply.
func (t *conversation) hear(ctx context.Context, reply *api.PollReply) error {
	under := t.shard.Assignment()
	differences, differs, anew := t.differences(under), false, under != t.under
	t.under, t.info = under, cmp.Or(reply.Info, t.info)
	certificate := t.renewal.review(ctx)
	if reply.Usage != nil {
		t.usage.Store(reply.Usage)
	}
	t.shard.View.Read(func(c *state.Cell) {
		m := c.Machine(t.name)
		if m == nil {
			return
		}
		if (anew || reply.Info != nil) && !proto.Equal(t.info, m.Info) {
			differences.Info = t.info
		}
		if m.Survey != cell.Machine_SURVEYED {
			differences.Survey = reply.Survey
		}
		for _, report := range reply.Reports {
			// Another master may have ordered what this one's view does not have yet. Then only the leader can tell.
			if m.IsNews(report.PlacementId, report.Progress) || report.PlacementId > c.Meta().LastId || awaitsSurvey(c, m, report) {
				differences.Reports = append(differences.Reports, report)
			} else if id := report.PlacementId; isStray(c, m, report) && !t.told[id] {
				t.strays, t.told[id] = append(t.strays, &cell.Placement{Id: id, Machine: m.Name, StopReason: "it was given up while its machine was out of reach"}), true
			}
		}
		if lends := m.Lends(t.usage.Load().GetReclaimed()); anew || lends != t.lends {
			differences.Reclaimed, t.lends = lends.Resources(), lends
		}
		if !proto.Equal(certificate, m.Certificate) {
			differences.Certificate = certificate
		}
		differs = m.Unreachable || differences.Certificate != nil || differences.Reclaimed != nil || differences.Info != nil || differences.Reports != nil || differences.Survey != nil
	})
	if differs {
		if err := t.shard.Commit(ctx, differences); err != nil {
			return err
		}
	}
	for _, report := range reply.Reports {
		if report.Progress.GetPhase() == cell.Progress_ENDED {
			t.confirmed = append(t.confirmed, report.PlacementId)
			delete(t.told, report.PlacementId)
			t.listings.release(report.PlacementId)
			delete(t.resizes, report.PlacementId)
			delete(t.recalled, report.PlacementId)
		}
	}
	return nil
}

// awaitsSurvey reports whether a placement is of the time between a backup and its restore, and the cell has yet to learn what it is.
func awaitsSurvey(c *state.Cell, m *state.Machine, report *api.Report) bool {
	return m.Survey != cell.Machine_SURVEYED && cell.InRanges(c.Meta().Skipped, report.PlacementId)
}

// isStray reports whether a placement goes on although the cell has committed its end,
// as it does for those of a machine that was lost or forgotten, and then comes back.
func isStray(c *state.Cell, m *state.Machine, report *api.Report) bool {
	return m.Placements[report.PlacementId] == nil && m.Unknown[report.PlacementId] == nil && report.PlacementId <= c.Meta().LastId && report.Progress.GetPhase() != cell.Progress_ENDED
}
