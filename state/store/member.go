// Package store keeps the cell in embedded etcd, as a checkpoint and a log of commits.
package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"borgcell/cell/identity"
)

// MaxMembers counts learners too. More voters would only slow every commit.
const MaxMembers = 7

// ErrRemoved is why a member stops by itself.
var ErrRemoved = errors.New("this master has been removed from its cell: to join again, empty its folder and give --join a token from `borgcfg token create master`")

// Config describes a member. One with only Dir can have no peers.
type Config struct {
	Dir string
	// Address is the HOST:PORT at which peers reach Listener, which must let in only masters.
	Address  string
	Listener net.Listener
	// CertificateFile holds a master's certificate and key. It is read at every handshake.
	CertificateFile, CAFile string
	// Others, on the first start, are the addresses of the members of a cluster that has added this one.
	Others []string

	// secede drops all other members.
	secede bool
}

// Member is an etcd member inside this process. It has no port for clients.
type Member struct {
	etcd    *embed.Etcd
	client  *clientv3.Client
	level   zap.AtomicLevel
	address string
	peers   *http.Server
	closing chan struct{}

	reconfiguring sync.Mutex
	observing     sync.Mutex
	reign         atomic.Pointer[Reign]
	roster        atomic.Pointer[Roster]
	observer      sync.WaitGroup
}

// Open starts the member whose data is in the folder, or a new one. If it is the only voter it returns once it leads.
func Open(ctx context.Context, c Config) (*Member, error) {
	m := &Member{level: zap.NewAtomicLevelAt(zapcore.ErrorLevel), address: cmp.Or(c.Address, "localhost:7702"), closing: make(chan struct{})}
	logger, err := newLogger(m.level)
	if err != nil {
		return nil, err
	}
	if m.etcd, err = embed.StartEtcd(m.configure(c, logger.Named("etcd"))); err != nil {
		return nil, fmt.Errorf("opening etcd in %s: %w", c.Dir, err)
	}
	m.client = v3client.New(m.etcd.Server)
	// etcd closes its file when it stops by itself, and a read then panics. This makes it wait for Close.
	m.etcd.Server.GoAttach(func() { <-m.closing })
	select {
	case <-m.Stopped():
		m.Close()
		return nil, ErrRemoved
	default:
	}
	if c.Listener != nil {
		m.servePeers(c.Listener, logger)
	}
	m.observe()
	m.observer.Go(m.keepObserving)
	if c.secede || m.Roster().Alone() {
		if err := m.leadAlone(ctx); err != nil {
			m.Close()
			return nil, err
		}
	}
	return m, nil
}

func (m *Member) configure(c Config, logger *zap.Logger) *embed.Config {
	config := embed.NewConfig()
	config.Dir, config.ForceNewCluster = c.Dir, c.secede
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)
	config.ListenClientUrls, config.AdvertiseClientUrls, config.ListenPeerUrls = nil, nil, nil
	config.AdvertisePeerUrls = []url.URL{peerURL(m.address)}
	// Ids are made from the token, so a cell that is restored at the same address is a stranger to the old masters.
	config.InitialCluster, config.InitialClusterToken = config.InitialClusterFromName(config.Name), rand.Text()
	for i, other := range c.Others {
		config.InitialCluster += fmt.Sprintf(",other%d=%s", i, new(peerURL(other)))
		config.ClusterState = embed.ClusterStateFlagExisting
	}
	if c.CertificateFile != "" {
		config.PeerTLSInfo = transport.TLSInfo{CertFile: c.CertificateFile, KeyFile: c.CertificateFile, TrustedCAFile: c.CAFile, ServerName: identity.MasterServerName}
	}
	// The master checks changes of membership itself, without etcd's wait of five seconds after each.
	config.StrictReconfigCheck, config.MaxLearners = false, MaxMembers
	config.MaxRequestBytes = 64 * partBytes
	// At its quota etcd refuses even the writes that would shrink the cell. Only the disk is a limit, and the master watches that.
	config.QuotaBackendBytes = -1
	// An entry is a whole group commit, so the default counts would hold gigabytes in memory.
	// More must be kept than a restart replays. Otherwise etcd compacts the replayed entries
	// before Raft hears that they were applied, and an election in between panics for want of them.
	config.SnapshotCount, config.SnapshotCatchUpEntries = 256, 512
	config.MaxWalFiles = 2
	return config
}

// leadAlone hurries the election. Left alone, even a lone member waits out up to a
// second of its election timeout; the message that hands over leadership starts one at once.
func (m *Member) leadAlone(ctx context.Context) error {
	server, self := m.etcd.Server, m.ID()
	retry := time.NewTicker(5 * time.Millisecond)
	defer retry.Stop()
	for {
		if server.Lead() == 0 {
			if err := server.Process(ctx, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self}); err != nil {
				return err
			}
		}
		select {
		case <-server.ReadyNotify():
			m.observe()
			return nil
		case <-m.Stopped():
			return ErrRemoved
		case <-ctx.Done():
			return ctx.Err()
		case <-retry.C:
		}
		if !m.Refresh().Alone() && m.peers != nil { // The end of its log has added another.
			return nil
		}
	}
}

// ID is what the member is known by, wherever it moves.
func (m *Member) ID() uint64 { return uint64(m.etcd.Server.MemberID()) }

// Stopped is closed if etcd stops, which it does by itself when it learns that it has been removed.
func (m *Member) Stopped() <-chan struct{} { return m.etcd.Server.StoppingNotify() }

// Close stops the member.
func (m *Member) Close() {
	close(m.closing)
	m.level.SetLevel(zapcore.FatalLevel) // etcd logs its own orderly end as errors.
	_ = m.client.Close()                 // It returns the cancellation of its own context.
	m.etcd.Server.HardStop()             // Stop would first spend seconds on a hand-over to peers that may be gone.
	if m.peers != nil {
		_ = m.peers.Close() // It can fail only to close the listener.
	}
	m.etcd.Close()
	m.observer.Wait()
}
