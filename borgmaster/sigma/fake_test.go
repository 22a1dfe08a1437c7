package sigma

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cell/api"
)

// fakeCell answers what the front page asks, for any number of machines and any session.
type fakeCell struct {
	api.UnimplementedMasterServer
	connection *grpc.ClientConn
	machines   []*api.QueryRow
}

func newFakeCell(t testing.TB, machines int) *fakeCell {
	f, listener, server := &fakeCell{}, bufconn.Listen(1<<18), grpc.NewServer()
	for _, m := range madeUpMachines(machines) {
		status, _ := anypb.New(m)
		f.machines = append(f.machines, &api.QueryRow{Status: status})
	}
	api.RegisterMasterServer(server, f)
	go func() { _ = server.Serve(listener) }()
	var err error
	if f.connection, err = grpc.NewClient("passthrough:///fake", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return listener.Dial() })); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		f.connection.Close()
		server.Stop()
	})
	return f
}

// madeUpMachines are in four zones and racks of 40. One in 400 is unreachable.
func madeUpMachines(count int) (machines []*api.MachineStatus) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range count {
		m := &api.MachineStatus{
			Name: fmt.Sprint("m", i), State: "up", Attrs: map[string]string{"zone": fmt.Sprintf("%c", 'a'+i%4), "rack": fmt.Sprint(i / 40)},
			Capacity: cell.Amount{64_000, 256 * cell.GiB}.Resources(), Allocated: cell.Amount{int64(64_000 * math.Pow(random.Float64(), 0.3+float64(i%4)/5))}.Resources(),
		}
		if i%400 == 1 {
			m.State = "unreachable"
		}
		machines = append(machines, m)
	}
	return machines
}

func (f *fakeCell) AsStranger() grpc.ClientConnInterface { return f.connection }

func (f *fakeCell) AsSession(context.Context, string) (grpc.ClientConnInterface, string, error) {
	return f.connection, "id", nil
}

func (f *fakeCell) Describe(context.Context, *api.DescribeRequest) (*api.DescribeReply, error) {
	return &api.DescribeReply{Cell: "west", User: "ann"}, nil
}

func (f *fakeCell) Health(context.Context, *api.HealthRequest) (*api.CellHealth, error) {
	return &api.CellHealth{Cell: "west", State: "ok"}, nil
}

func (f *fakeCell) Stop(context.Context, *api.StopRequest) (*api.StopReply, error) {
	return &api.StopReply{}, nil
}

func (f *fakeCell) Query(_ *api.QueryRequest, stream api.Master_QueryServer) error {
	return stream.Send(&api.QueryPage{Rows: f.machines, Last: true})
}

func (f *fakeCell) ReadSeries(context.Context, *api.SeriesRequest) (*api.Series, error) {
	series := &api.Series{Step: durationpb.New(15 * time.Second)}
	for n := range 240 {
		some := cell.Amount{int64(1000 + n), cell.GiB}.Resources()
		series.Points = append(series.Points, &api.Point{
			At: timestamppb.New(time.Unix(int64(15*n), 0)), Capacity: some, Prod: &api.Level{Limit: some, Reservation: some, Usage: some, Tasks: 1},
		})
	}
	return series, nil
}
