package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/constraints"
	"borgcell/state"
)

// yield takes some rows, which are its own until it returns. It returns false once it has had enough.
type yield func([]row) (more bool, err error)

// kind is one kind of thing that can be asked about.
type kind struct {
	name string
	// status is a message of the type that describes one.
	status proto.Message
	scan   func(*run, yield) error
	// keys names the fields that tell rows apart, unless the scan gives each a key. With neither, that is name.
	keys []string
	// The rest is optional. extend adds fields, or quicker ways to read them.
	extend func(schema)
	fetch  func(*run, []row, needs) error
	// hasGrain says that the scan applies the coarse terms of the filter.
	hasGrain    bool
	latestFirst bool
	// followsJobs says that rows change only with some job's stamp, apart from what is sampled.
	followsJobs bool
	// drifts says that rows change with no commit.
	drifts bool

	fields func() schema
}

var kinds []*kind

func init() {
	kinds = []*kind{
		{name: "jobs", status: &api.JobStatus{}, scan: listed("ListJobs"), extend: extendJobs, fetch: fetchJobUsage},
		{name: "tasks", status: &api.TaskStatus{}, scan: scanTasks, extend: extendTasks, fetch: fetchForTasks, hasGrain: true, followsJobs: true},
		{name: "machines", status: &api.MachineStatus{}, scan: scanMachines, extend: extendMachines},
		{name: "events", status: &api.EventStatus{}, scan: scanEvents, extend: extendEvents, latestFirst: true},
		{name: "addresses", status: &api.AddressStatus{}, scan: scanAddresses, keys: []string{"index", "host"}},
		{name: "allocs", status: &api.AllocStatus{}, scan: listed("ListAllocs")},
		{name: "versions", status: &api.VersionStatus{}, scan: listed("ListVersions"), keys: []string{"name", "version"}},
		{name: "volumes", status: &api.VolumeStatus{}, scan: listed("ListVolumes"), keys: []string{"name", "machine"}},
		{name: "secrets", status: &api.SecretStatus{}, scan: listed("ListSecrets")},
		{name: "masters", status: &api.MasterStatus{}, scan: listed("Describe"), drifts: true, keys: []string{"address"}},
		{name: "users", status: &api.UserStatus{}, scan: listed("ListUsers")},
		{name: "teams", status: &api.TeamStatus{}, scan: listed("ListTeams")},
		{name: "quotas", status: &api.QuotaStatus{}, scan: listed("ListQuotas"), drifts: true, keys: []string{"owner", "band"}, extend: extendQuotas},
		{name: "pools", status: &api.PoolStatus{}, scan: listed("ListPools")},
		{name: "schedulers", status: &api.SchedulerStatus{}, scan: listed("ListSchedulers"), drifts: true},
		{name: "tokens", status: &api.TokenStatus{}, scan: listed("ListTokens"), drifts: true, keys: []string{"id"}},
		{name: "unknown", status: &api.UnknownStatus{}, scan: listed("ListUnknown"), keys: []string{"name", "machine", "pid"}},
		{name: "fields", status: &api.FieldStatus{}, scan: scanFields},
	}
	for _, k := range kinds {
		k.fields = sync.OnceValue(func() schema {
			s := schema{}
			if s.addMessage(k.status.ProtoReflect().Descriptor(), "", nil); k.extend != nil {
				k.extend(s)
			}
			return s
		})
	}
}

func findKind(name string) (*kind, error) {
	var names []string
	for _, k := range kinds {
		if names = append(names, k.name); k.name == name {
			return k, nil
		}
	}
	return nil, fmt.Errorf("%.80q is not one of the kinds: %s", name, strings.Join(names, ", "))
}

func (k *kind) keyOf(r *row) string {
	if r.key != "" {
		return r.key
	} else if k.keys == nil {
		return k.fields()["name"].read(r).text
	}
	var parts []string
	for _, name := range k.keys {
		parts = append(parts, k.fields()[name].read(r).String())
	}
	return strings.Join(parts, " ")
}

// listed scans a kind by calling a method of the API, whose replies have a list of that kind's statuses.
func listed(method string) func(*run, yield) error {
	return func(r *run, each yield) error {
		described := api.File_cell_api_master_proto.Services().ByName("Master").Methods().ByName(protoreflect.Name(method))
		request := newMessage(described.Input())
		if name := described.Input().Fields().ByName("name"); name != nil {
			request.Set(name, protoreflect.ValueOfString(r.request.Name))
		} else if r.request.Name != "" {
			return status.Errorf(codes.InvalidArgument, "%s are not asked for by name", r.kind.name)
		}
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		stream, err := r.API.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+api.Master_ServiceDesc.ServiceName+"/"+method)
		if err == nil {
			_, _ = stream.SendMsg(request.Interface()), stream.CloseSend() // RecvMsg says why, if either fails.
		}
		for more := true; more && err == nil; {
			page := newMessage(described.Output())
			if err = stream.RecvMsg(page.Interface()); errors.Is(err, io.EOF) {
				return nil
			} else if err == nil {
				more, err = each(rowsOf(page, r.kind.status.ProtoReflect().Descriptor()))
			}
		}
		return err
	}
}

func newMessage(described protoreflect.MessageDescriptor) protoreflect.Message {
	known, _ := protoregistry.GlobalTypes.FindMessageByName(described.FullName()) // All of the API is linked in.
	return known.New()
}

func rowsOf(page protoreflect.Message, wanted protoreflect.MessageDescriptor) (rows []row) {
	for described, items := range page.Range {
		if described.Message() == wanted {
			rows = make([]row, items.List().Len())
			for i := range rows {
				rows[i].status = items.List().Get(i).Message().Interface()
			}
		}
	}
	return rows
}

func bandNames() (names []string) {
	for band := range cell.Bands {
		names = append(names, band.String())
	}
	return names
}

func extendQuotas(s schema) { s["band"].words = bandNames() }

func extendEvents(s schema) {
	s["kind"].words, s["cause"].words = cell.EventKinds(), cell.EventCauses()
}

// wordsOf returns the values of an enum as users see them.
func wordsOf(values map[string]int32) (words []string) {
	for name := range values {
		if !strings.Contains(name, "UNSPECIFIED") {
			words = append(words, strings.ToLower(name))
		}
	}
	slices.Sort(words)
	return words
}

func extendJobs(s schema) {
	s["band"].words, s["name"].shape = bandNames(), jobShape
	s["kind"].words = append(wordsOf(cell.JobSpec_Kind_value), "cron")
	s["rollout.state"].words, s["rollout.kind"].words = wordsOf(cell.Rollout_State_value), wordsOf(cell.Rollout_Kind_value)
	s["state"].words = []string{views.Pending, views.Running, views.Stopping, views.Stopped, views.Succeeded, views.Failed, views.Cancelled, views.Skipped, views.Scheduled, views.Paused}
}

// extendMachines adds the facts that a job's constraints read.
func extendMachines(s schema) {
	s["state"].words = []string{"up", "unreachable", "draining", "drained"}
	for name, read := range constraints.Facts {
		f := &field{name: name, unit: api.TextType, grain: perRow, read: func(r *row) value { return fromCEL(read(r.machine)) }}
		if f.read(&row{}).form == numberForm {
			f.unit = s["capacity"+strings.TrimPrefix(name, "machine")].unit
		}
		s[name] = f
	}
}

func scanMachines(r *run, each yield) error {
	return listed("ListMachines")(r, func(rows []row) (bool, error) {
		r.View.Read(func(c *state.Cell) {
			for i := range rows {
				if m := c.Machine(rows[i].status.(*api.MachineStatus).Name); m != nil {
					rows[i].machine = m.Machine
				}
			}
		})
		return each(rows)
	})
}

func scanEvents(r *run, each yield) (failure error) {
	request := cmp.Or(proto.CloneOf(r.request.Events), &api.ListEventsRequest{})
	request.Name = r.request.Name
	one := make([]row, 1)
	err := r.Events(r.ctx, request, func(key string, event *api.EventStatus) (more bool) {
		if r.latestEvent = max(r.latestEvent, key); key <= r.afterEvent {
			return false
		}
		one[0] = row{key: key, status: event}
		more, failure = each(one)
		return more
	})
	return cmp.Or(failure, err)
}

func scanAddresses(r *run, each yield) error {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	stream, err := api.NewMasterClient(r.API).WatchAddresses(ctx, &api.ListRequest{Name: r.request.Name})
	for more := true; more && err == nil; {
		var change *cell.AddressChange
		if change, err = stream.Recv(); err != nil {
			break
		}
		rows := make([]row, len(change.Healthy))
		for i, endpoint := range change.Healthy {
			rows[i].status = api.AddressOf(endpoint)
		}
		more, err = each(rows)
		more = more && change.More
	}
	return err
}

func scanFields(r *run, each yield) error {
	k, err := findKind(r.request.Name)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	var rows []row
	for _, name := range k.fields().listed() {
		f := k.fields()[name]
		rows = append(rows, row{status: &api.FieldStatus{Name: name, Type: f.unit, Values: slices.Clone(f.words)}})
	}
	_, err = each(rows)
	return err
}
