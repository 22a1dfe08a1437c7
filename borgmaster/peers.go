package borgmaster

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/state/store"
)

// peers holds a master's connections to the others' gRPC ports.
type peers struct {
	keyring *identity.Keyring
	member  *store.Member

	mu          sync.Mutex
	connections map[string]*client.Conn
	// reign is the last one in which the leader was called.
	reign *store.Reign
}

func newPeers(keyring *identity.Keyring, member *store.Member) *peers {
	return &peers{keyring: keyring, member: member, connections: map[string]*client.Conn{}}
}

func (p *peers) connection(to store.Peer) (*client.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.connections[to.Address] == nil {
		connection, err := client.DialOne(api.ShiftPort(to.Address, -peerPort), p.keyring.ToMaster())
		if err != nil {
			return nil, err
		}
		p.connections[to.Address] = connection
	}
	return p.connections[to.Address], nil
}

// call has use speak to a master. A failure of the connection is UNAVAILABLE, whatever form it took.
func (p *peers) call(ctx context.Context, id uint64, use func(api.ReplicaClient) error) error {
	return p.use(ctx, id, func(connection *client.Conn) error { return use(api.NewReplicaClient(connection)) })
}

func (p *peers) use(ctx context.Context, id uint64, use func(*client.Conn) error) error {
	to, ok := p.member.Roster().Find(id)
	if !ok {
		return errNotLeading
	}
	connection, err := p.connection(to)
	if err == nil {
		err = use(connection)
	}
	if status.Code(err) == codes.Canceled && ctx.Err() == nil {
		return errNotLeading
	}
	return err
}

// callLeader is call, for no longer than the reign. Each reign gets a new connection, since a partition may have left the old one dead.
func (p *peers) callLeader(ctx context.Context, reign *store.Reign, use func(context.Context, grpc.ClientConnInterface) error) error {
	p.mu.Lock()
	if reign != p.reign && reign.Over.Err() == nil {
		p.reign = reign
		p.hangUpLocked(reign.Leader)
	}
	p.mu.Unlock()
	during, end := within(ctx, reign)
	defer end()
	return p.use(ctx, reign.Leader, func(connection *client.Conn) error { return use(during, connection) })
}

// hangUp is for a master that has gone silent: a new connection is quicker than waiting for TCP to try again.
func (p *peers) hangUp(id uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hangUpLocked(id)
}

func (p *peers) hangUpLocked(id uint64) {
	if to, _ := p.member.Roster().Find(id); p.connections[to.Address] != nil {
		_ = p.connections[to.Address].Close() // It fails only if closed already.
		delete(p.connections, to.Address)
	}
}

// keepOnly closes the connections to addresses that are no longer a member's.
func (p *peers) keepOnly(members []store.Peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	kept := map[string]*client.Conn{}
	for _, member := range members {
		if connection := p.connections[member.Address]; connection != nil {
			kept[member.Address] = connection
			delete(p.connections, member.Address)
		}
	}
	for _, connection := range p.connections {
		_ = connection.Close()
	}
	p.connections = kept
}

func (p *peers) close() { p.keepOnly(nil) }

// others returns the ids of all members but this one.
func (p *peers) others() (ids []uint64) {
	roster := p.member.Roster()
	for _, member := range roster.Peers {
		if member.ID != roster.Self {
			ids = append(ids, member.ID)
		}
	}
	return ids
}

// receiveAll passes on each message of a stream.
func receiveAll[T any](stream grpc.ServerStreamingClient[T], each func(*T) error) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = each(message)
		}
		if err != nil {
			return err
		}
	}
}
