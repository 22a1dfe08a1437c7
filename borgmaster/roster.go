package borgmaster

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/link"
	"borgcell/cell/api"
	"borgcell/state"
	"borgcell/state/store"
)

// This file says who the masters are, and where.

// The states of a master.
const masterUp, masterJoining, masterUnreachable = "up", "joining", "unreachable"

// addressOf returns a member's gRPC address.
func (m *Master) addressOf(peer store.Peer) string {
	if peer.ID == m.member.ID() {
		return m.Address()
	}
	return api.ShiftPort(peer.Address, -peerPort)
}

// addressBook is the voters' addresses under one roster, which every call and every poll asks for.
type addressBook struct {
	roster    *store.Roster
	addresses []string
}

// addresses returns those of the voters, sorted. They must not be changed.
func (m *Master) addresses() []string {
	roster := m.member.Roster()
	book := m.addressBook.Load()
	if book == nil || book.roster != roster {
		book = &addressBook{roster: roster}
		for _, voter := range roster.Voters() {
			book.addresses = append(book.addresses, m.addressOf(voter))
		}
		slices.Sort(book.addresses)
		m.addressBook.Store(book)
	}
	return book.addresses
}

func (m *Master) addressHeader() metadata.MD {
	return metadata.MD{api.MastersHeader: m.addresses()}
}

func (r *replica) describeMasters(view *state.Cell) (masters []*api.MasterStatus) {
	assignment, shares := r.shard.Assignment(), map[uint64]uint32{}
	for m := range view.Machines() {
		shares[link.Poller(assignment, m.Name)]++
	}
	for _, peer := range r.member.Roster().Peers {
		address := r.addressOf(peer)
		master := &api.MasterStatus{
			Address: address, HttpAddress: api.ShiftPort(address, httpPort), Leader: peer.ID == r.member.Reign().Leader, State: masterUp, Machines: shares[peer.ID],
			Version: assignment.Versions[peer.ID],
		}
		if peer.Learner {
			master.State = masterJoining
		} else if !slices.Contains(assignment.Replicas, peer.ID) && peer.ID != r.member.ID() && assignment.Epoch != 0 {
			master.State = masterUnreachable
		}
		if slices.Contains(assignment.LowOnDisk, peer.ID) {
			master.Notes = append(master.Notes, "its disk is nearly full")
		}
		if slices.Contains(assignment.WalledOff, peer.ID) {
			master.Notes = append(master.Notes, "other masters cannot reach "+peer.Address)
		}
		masters = append(masters, master)
	}
	slices.SortFunc(masters, func(a, b *api.MasterStatus) int { return strings.Compare(a.Address, b.Address) })
	return masters
}

// findMaster takes an address with or without the default port.
func (m *Master) findMaster(address string) (store.Peer, error) {
	host, port, err := splitAddress(address, api.MasterPort)
	if err != nil {
		return store.Peer{}, status.Error(codes.InvalidArgument, err.Error())
	}
	for _, peer := range m.member.Roster().Peers {
		if m.addressOf(peer) == net.JoinHostPort(host, strconv.Itoa(port)) {
			return peer, nil
		}
	}
	return store.Peer{}, status.Errorf(codes.NotFound, "there is no master at %s: the cell's are at %s", address, strings.Join(m.addresses(), ", "))
}

func (userAPI) Describe(ctx context.Context, _ *api.DescribeRequest) (*api.DescribeReply, error) {
	c := callOf(ctx)
	reply := &api.DescribeReply{User: c.who.Name}
	_, err := c.read(ctx, func(view *state.Cell) error {
		reply.Cell, reply.Role, reply.Masters = view.Meta().Name, view.RoleOf(c.who.Name), c.describeMasters(view)
		return nil
	})
	return reply, err
}
