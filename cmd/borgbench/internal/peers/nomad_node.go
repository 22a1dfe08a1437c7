//go:build linux

package peers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/google/uuid"
	"github.com/vmihailenco/msgpack/v5"

	"borgcell/cmd/borgbench/internal/workload"
)

// enrollers is how many machines are added at once.
const enrollers = 32

// nomadNode is the least that Nomad will place tasks on. Only its RPC port takes one.
type nomadNode struct {
	ID, SecretID, Name, Datacenter, NodePool, Status string

	Attributes, Meta map[string]string
	Drivers          map[string]nomadDriver
	NodeResources    struct {
		CPU      struct{ CpuShares, TotalCpuCores int } `msgpack:"Cpu"`
		Memory   struct{ MemoryMB int }
		Disk     struct{ DiskMB int }
		Networks []nomadNetwork
	}
}

type nomadDriver struct{ Detected, Healthy bool }

type nomadNetwork struct {
	Mode, Device, IP, CIDR string
	MBits                  int
}

func newNomadNode(number int, racked bool) *nomadNode {
	node := &nomadNode{
		ID: uuid.NewString(), SecretID: uuid.NewString(), Name: fmt.Sprint("n", number), Datacenter: "dc1", NodePool: "default", Status: "ready",
		Attributes: map[string]string{"kernel.name": "linux", "nomad.version": "1.11.3", "driver.raw_exec": "1"},
		Drivers:    map[string]nomadDriver{"raw_exec": {Detected: true, Healthy: true}},
	}
	if racked {
		node.Meta = map[string]string{"rack": workload.Rack(number)}
	}
	has := &node.NodeResources
	has.CPU.CpuShares, has.CPU.TotalCpuCores = workload.MachineMillis, workload.MachineMillis/1000
	has.Memory.MemoryMB, has.Disk.DiskMB = workload.MachineMiB, 1<<20
	has.Networks = []nomadNetwork{{Mode: "host", Device: "lo", IP: "127.0.0.1", CIDR: "127.0.0.1/32", MBits: 1000}}
	return node
}

// register closes its connection, so that the server holds none for the node.
func (n *nomadNode) register(ctx context.Context, address string) error {
	const plainRPC = 1
	type header struct {
		ServiceMethod string
		Seq           int
	}
	type body struct {
		Region string
		Node   *nomadNode
	}
	request := bytes.NewBuffer([]byte{plainRPC})
	if err := msgpack.NewEncoder(request).EncodeMulti(header{"Node.Register", 1}, body{"global", n}); err != nil {
		return err
	}
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer connection.Close()
	var reply struct{ Error string }
	if _, err = request.WriteTo(connection); err == nil {
		err = msgpack.NewDecoder(connection).Decode(&reply)
	}
	if err == nil && reply.Error != "" {
		err = errors.New(reply.Error)
	}
	return err
}
