// Package store keeps the cell's records in embedded etcd.
package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Member is an etcd member inside this process. It listens on no port.
type Member struct {
	etcd   *embed.Etcd
	client *clientv3.Client
	level  zap.AtomicLevel
}

// Open starts the member whose data is in dir, or founds one there, and returns once it leads.
func Open(ctx context.Context, dir string) (*Member, error) {
	level := zap.NewAtomicLevelAt(zapcore.ErrorLevel)
	logging := zap.NewProductionConfig()
	logging.Level, logging.DisableStacktrace = level, true
	logger, err := logging.Build(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return withoutEarlyRetry{core} }))
	if err != nil {
		return nil, err
	}
	config := embed.NewConfig()
	config.Dir = dir
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger.Named("etcd"))
	config.ListenClientUrls, config.AdvertiseClientUrls, config.ListenPeerUrls = nil, nil, nil
	// A lone member is never dialled, so its name for itself need not follow the machine's address.
	config.AdvertisePeerUrls = []url.URL{{Scheme: "https", Host: "localhost:7702"}}
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.MaxTxnOps = 1 << 20
	config.MaxRequestBytes = 4 * maxChunkBytes
	config.QuotaBackendBytes = 8 << 30
	// An entry is a whole group commit, so the default counts would hold gigabytes in memory.
	// More must be kept than a restart replays. Otherwise etcd compacts the replayed entries
	// before Raft hears that they were applied, and an election in between panics for want of them.
	config.SnapshotCount, config.SnapshotCatchUpEntries = 256, 512
	config.MaxWalFiles = 2

	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return nil, fmt.Errorf("opening etcd in %s: %w", dir, err)
	}
	member := &Member{etcd: etcd, client: v3client.New(etcd.Server), level: level}
	if err := member.lead(ctx); err != nil {
		member.Close()
		return nil, err
	}
	return member, nil
}

// lead hurries the election. Left alone, even a lone member waits out up to a
// second of its election timeout; the message that hands over leadership starts one at once.
func (m *Member) lead(ctx context.Context) error {
	server := m.etcd.Server
	self := uint64(server.MemberID())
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
			return nil
		case <-server.StopNotify():
			return errors.New("etcd stopped while starting")
		case <-ctx.Done():
			return ctx.Err()
		case <-retry.C:
		}
	}
}

// Stopped is closed if etcd stops.
func (m *Member) Stopped() <-chan struct{} { return m.etcd.Server.StopNotify() }

// Close stops the member.
func (m *Member) Close() {
	m.level.SetLevel(zapcore.FatalLevel) // etcd logs its own orderly end as errors.
	_ = m.client.Close()                 // It returns the cancellation of its own context.
	m.etcd.Close()
}

// withoutEarlyRetry drops the error that etcd logs when a new member leads before its first
// flush to disk. It tries again by itself a few seconds later.
type withoutEarlyRetry struct{ zapcore.Core }

func (core withoutEarlyRetry) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if entry.Message == "failed to update storage version" {
		return checked
	}
	return core.Core.Check(entry, checked)
}
