// Package borglettest is a fake master, for testing borglets real and simulated.
// It enrols machines and serves packages; what to order is up to the test.
package borglettest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
)

// Patience is how long a test waits for something that must happen.
const Patience = 30 * time.Second

// TokenCreator is the user who made the master's token.
const TokenCreator = "ada"

// Master is the master of a cell of its own.
type Master struct {
	api.UnimplementedEnrolmentServer
	Authority *identity.Authority
	Token     identity.Token
	// Down makes every call fail as if no master could be reached.
	Down atomic.Bool
	// LoseRegisterReply makes Register fail after it has admitted the machine.
	LoseRegisterReply atomic.Bool
	// Fetches counts the packages served.
	Fetches atomic.Int32

	keyring  *identity.Keyring
	server   *grpc.Server
	mu       sync.Mutex
	machines map[string]Machine
	packages map[string][]byte
}

// Machine is a registered machine.
type Machine struct{ Name, KeyID, Address string }

// NewMaster founds a cell that lasts as long as the test.
func NewMaster(t testing.TB) *Master {
	t.Helper()
	ca, err := identity.NewAuthority("test")
	Check(t, err)
	m := &Master{machines: map[string]Machine{}, packages: map[string][]byte{}}
	m.Authority, err = identity.LoadAuthority(ca)
	Check(t, err)
	m.keyring = m.Issue(t, identity.Master, "master")
	listener := listen(t)
	m.Token = identity.NewToken(m.Authority, []string{listener.Addr().String()})
	m.serve(t, listener)
	return m
}

// Move has the master listen at a new address, and no longer at the last.
func (m *Master) Move(t testing.TB) string {
	t.Helper()
	listener := listen(t)
	m.serve(t, listener)
	return listener.Addr().String()
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	return listener
}

func (m *Master) serve(t testing.TB, listener net.Listener) {
	if m.server != nil {
		m.server.Stop()
	}
	m.server = api.NewServer(m.keyring.AsMaster())
	api.RegisterEnrolmentServer(m.server, m)
	go m.server.Serve(listener) //nolint:errcheck // It ends with the test.
	t.Cleanup(m.server.Stop)
}

// Issue makes credentials of the master's cell.
func (m *Master) Issue(t testing.TB, kind identity.Kind, name string) *identity.Keyring {
	t.Helper()
	credentials, err := m.Authority.Issue(kind, name)
	Check(t, err)
	keyring, err := credentials.Keyring()
	Check(t, err)
	return keyring
}

// Machine returns the machine of that name, or the zero Machine.
func (m *Master) Machine(name string) Machine {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.machines[name]
}

// Forget removes a machine.
func (m *Master) Forget(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.machines, name)
}

// TLS returns the configuration with which the master dials a machine.
func (m *Master) TLS(machine Machine) *tls.Config {
	return m.keyring.ToMachine(machine.Name, machine.KeyID)
}

// Dial connects to a machine with any configuration.
func Dial(machine Machine, config *tls.Config) (*client.Conn, error) {
	return client.Dial([]string{machine.Address}, config, client.Patient, grpc.WithAuthority(machine.Name+identity.MachineServerSuffix))
}

var (
	errDown     = status.Error(codes.Unavailable, "the master is down")
	errBadToken = status.Error(codes.PermissionDenied, "the token is not valid")
)

// Certify implements api.EnrolmentServer.
func (m *Master) Certify(_ context.Context, request *api.CertifyRequest) (*api.CertifyReply, error) {
	if m.Down.Load() {
		return nil, errDown
	}
	if request.Token != m.Token.String() {
		return nil, errBadToken
	}
	certificate, err := m.Authority.Certify(identity.Machine, request.Name, request.PublicKey)
	return &api.CertifyReply{Certificate: certificate, Ca: m.Authority.PEM(), TokenCreator: TokenCreator}, err
}

// Register implements api.EnrolmentServer.
func (m *Master) Register(ctx context.Context, request *api.RegisterRequest) (*api.RegisterReply, error) {
	caller := identity.Caller(ctx)
	switch known := m.Machine(caller.Name); {
	case m.Down.Load():
		return nil, errDown
	case known.Name == "" && request.Token != m.Token.String() && request.Incarnation == 1:
		return &api.RegisterReply{Dismissal: "it was forgotten"}, nil
	case known.Name == "" && request.Token != m.Token.String():
		return nil, errBadToken
	case known.Name != "" && known.KeyID != caller.KeyID:
		return nil, status.Error(codes.AlreadyExists, "another key holds that name")
	}
	machine := Machine{Name: caller.Name, KeyID: caller.KeyID, Address: request.Address}
	connection, err := Dial(machine, m.TLS(machine))
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	if _, err := api.NewBorgletClient(connection).Describe(ctx, &api.DescribeMachineRequest{}); err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "cannot call back %s: %v", request.Address, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.machines[machine.Name] = machine
	if m.LoseRegisterReply.Load() {
		return nil, status.Error(codes.Internal, "the reply was lost")
	}
	return &api.RegisterReply{Cell: "test", Address: machine.Address}, nil
}

// FetchPackage implements api.EnrolmentServer.
func (m *Master) FetchPackage(request *api.FetchPackageRequest, stream api.Enrolment_FetchPackageServer) error {
	if m.Down.Load() {
		return errDown
	}
	m.mu.Lock()
	archive, found := m.packages[request.Digest]
	m.mu.Unlock()
	if !found {
		return status.Error(codes.NotFound, "no such package")
	}
	m.Fetches.Add(1)
	for piece := range slices.Chunk(archive, 64<<10) {
		if err := stream.Send(&api.PackageData{Data: piece}); err != nil {
			return err
		}
	}
	return nil
}

// AddPackage stores an archive, and returns its digest.
func (m *Master) AddPackage(archive []byte) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.packages[Digest(archive)] = archive
	return Digest(archive)
}

// Digest returns the digest of an archive.
func Digest(archive []byte) string {
	sum := sha256.Sum256(archive)
	return hex.EncodeToString(sum[:])
}

// Entry is one entry of an archive. The zero Type is a file.
type Entry struct {
	Name, Contents, Link string
	Type                 byte
	Mode                 int64
}

// Archive returns a gzipped tar, however wrong its entries are.
func Archive(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	writer := tar.NewWriter(zipper)
	for _, e := range entries {
		Check(t, writer.WriteHeader(&tar.Header{Name: e.Name, Typeflag: e.Type, Linkname: e.Link, Mode: e.Mode, Size: int64(len(e.Contents))}))
		_, err := writer.Write([]byte(e.Contents))
		Check(t, err)
	}
	Check(t, writer.Close())
	Check(t, zipper.Close())
	return archive.Bytes()
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	// The pauses grow, so that on a slow machine the looking does not crowd out what is looked for.
	for began := time.Now(); !condition(); time.Sleep(min(2*time.Millisecond+time.Since(began)/8, 250*time.Millisecond)) {
		if time.Since(began) > Patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
