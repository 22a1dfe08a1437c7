package names

import (
	"cmp"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/bits-and-blooms/bitset"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// job is the healthy tasks of whichever job has a name. The index's lock guards it.
type job struct {
	name      string
	machines  map[string]machine
	followers map[*Follower]struct{}

	// id is zero while no job has the name. Commits up to loadedAt were in the view when it was read from there.
	id, loadedAt uint64
	specs        map[uint32]*cell.JobSpec
	tasks        map[uint32]*task
	// healthy holds the indexes of tasks, and reachable those of them whose machines answer.
	healthy, reachable bitset.BitSet
	// These are nil until they are next wanted. hosts has one task of each.
	list, hosts cell.Endpoints
}

// task is a slot with a serving placement, or with two while one replaces the other.
type task struct {
	serving  []*cell.Placement
	endpoint *cell.Endpoint
}

func (j *job) reset() {
	j.id, j.specs, j.tasks = 0, map[uint32]*cell.JobSpec{}, map[uint32]*task{}
	j.healthy, j.reachable = bitset.BitSet{}, bitset.BitSet{}
	j.changed()
}

func (j *job) changed() {
	j.list, j.hosts = nil, nil
	for follower := range j.followers {
		follower.wake()
	}
}

func (j *job) setVersion(version *cell.Version, keep bool) {
	if j.specs[version.Number] = version.Spec; !keep {
		delete(j.specs, version.Number)
	}
}

func (j *job) setPlacement(p *cell.Placement, keep bool) {
	t := j.tasks[p.Index]
	serving := keep && p.Serving() && j.specs[p.Version] != nil && j.specs[p.Version].Kind != cell.JobSpec_ALLOC_SET
	if t == nil && !serving {
		return
	} else if t == nil {
		t = &task{}
		j.tasks[p.Index] = t
	}
	if t.serving = slices.DeleteFunc(t.serving, func(other *cell.Placement) bool { return other.Id == p.Id }); serving {
		t.serving = append(t.serving, p)
	}
	j.choose(p.Index)
}

// choose gives a task one address. Of two placements it is the older, since the newer may have no
// check to say that it listens yet. The commit that stops the older then swaps the two at once.
func (j *job) choose(index uint32) {
	t := j.tasks[index]
	if t == nil {
		return
	}
	if len(t.serving) == 0 {
		delete(j.tasks, index)
		j.healthy.Clear(uint(index))
		j.reachable.Clear(uint(index))
		j.changed()
		return
	}
	p := slices.MinFunc(t.serving, func(a, b *cell.Placement) int {
		if silent := j.machines[a.Machine].unreachable; silent && !j.machines[b.Machine].unreachable {
			return 1
		} else if !silent && j.machines[b.Machine].unreachable {
			return -1
		}
		return cmp.Compare(a.Id, b.Id)
	})
	m := j.machines[p.Machine]
	endpoint := &cell.Endpoint{Index: index, Host: m.host}
	for i, port := range j.specs[p.Version].GetPorts() {
		endpoint.Ports = append(endpoint.Ports, &cell.Endpoint_NamedPort{Name: port.Name, Number: p.Ports[i]})
	}
	if t.endpoint == nil || !proto.Equal(endpoint, t.endpoint) {
		t.endpoint = endpoint
	} else if j.reachable.Test(uint(index)) != m.unreachable {
		return
	}
	j.healthy.Set(uint(index))
	j.reachable.SetTo(uint(index), !m.unreachable)
	j.changed()
}

// listed leaves out the tasks on machines that do not answer, unless that would leave none: the fault may be the masters'.
func (j *job) listed() *bitset.BitSet {
	if j.reachable.Any() {
		return &j.reachable
	}
	return &j.healthy
}

func (j *job) endpoints() cell.Endpoints {
	if j.list == nil {
		j.list = make(cell.Endpoints, 0, len(j.tasks))
		for index := range j.listed().EachSet() {
			j.list = append(j.list, j.tasks[uint32(index)].endpoint)
		}
	}
	return j.list
}

// fromRandom yields the listed tasks once round, from a random one on.
func (j *job) fromRandom() iter.Seq[*cell.Endpoint] {
	return func(yield func(*cell.Endpoint) bool) {
		listed := j.listed()
		start := rand.UintN(listed.Len() + 1)
		for _, span := range [][2]uint{{start, listed.Len()}, {0, start}} {
			for index, ok := listed.NextSet(span[0]); ok && index < span[1]; index, ok = listed.NextSet(index + 1) {
				if !yield(j.tasks[uint32(index)].endpoint) {
					return
				}
			}
		}
	}
}
