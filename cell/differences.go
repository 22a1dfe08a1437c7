package cell

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
)

// Differences says what has changed, in a form that any user may see.
type Differences struct {
	// Names are those of the fields, and Phrases add their values where those are public.
	Names, Phrases []string
}

func (d *Differences) String() string { return strings.Join(d.Phrases, ", ") }

func (d *Differences) name(field string) {
	if !slices.Contains(d.Names, field) {
		d.Names, d.Phrases = append(d.Names, field), append(d.Phrases, field)
	}
}

func (d *Differences) values(field, before, after string) {
	if before != after {
		d.Names, d.Phrases = append(d.Names, field), append(d.Phrases, fmt.Sprintf("%s from %s to %s", field, cmp.Or(before, "none"), cmp.Or(after, "none")))
	}
}

func (d *Differences) amounts(before, after Amount) {
	for i := range before {
		if dimension := Dimension(i); before[i] != after[i] {
			d.Names = append(d.Names, dimension.String())
			d.Phrases = append(d.Phrases, fmt.Sprintf("%s from %s to %s", dimension, dimension.Format(before[i]), dimension.Format(after[i])))
		}
	}
}

// others names the fields that differ, under the names that users know. One renamed to "" is left out.
func (d *Differences) others(before, after proto.Message, renamed map[string]string) {
	old, now := before.ProtoReflect(), after.ProtoReflect()
	for i, fields := 0, old.Descriptor().Fields(); i < fields.Len(); i++ {
		field := fields.Get(i)
		name, isRenamed := renamed[string(field.Name())]
		if !isRenamed {
			name = string(field.Name())
		}
		if name != "" && (old.Has(field) != now.Has(field) || old.Has(field) && !old.Get(field).Equal(now.Get(field))) {
			d.name(name)
		}
	}
}

var specFieldNames = map[string]string{
	"resources": "", "priority": "", "replicas": "", "shell": "command", "argv": "command", "no_repack": "repack", "no_reclaim": "reclaim",
}

// DifferencesFrom gives values only for what lists show to everybody. A field that is added later gets its name alone.
func (s *JobSpec) DifferencesFrom(older *JobSpec) *Differences {
	d := &Differences{}
	d.amounts(older.Resources.Amount(), s.Resources.Amount())
	d.values("replicas", fmt.Sprint(older.GetReplicas()), fmt.Sprint(s.GetReplicas()))
	d.values("priority", fmt.Sprint(older.GetPriority()), fmt.Sprint(s.GetPriority()))
	d.others(older, s, specFieldNames)
	return d
}

var machineFieldNames = map[string]string{
	"capacity": "", "attrs": "", "pool": "", "condition": "", "volumes": "", "port_low": "task_ports", "port_high": "task_ports", "keep_finished_ms": "keep_finished", "no_runtime": "runtime",
}

// DifferencesFrom leaves out volumes, which have events of their own.
func (m *MachineInfo) DifferencesFrom(older *MachineInfo) *Differences {
	d := &Differences{}
	d.amounts(older.Capacity.Amount(), m.Capacity.Amount())
	for _, key := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(older.Attrs)), maps.Keys(m.Attrs))))) {
		shown := func(attrs map[string]string) string {
			if value, found := attrs[key]; found {
				return fmt.Sprintf("%q", value)
			}
			return ""
		}
		d.values("attrs."+key, shown(older.Attrs), shown(m.Attrs))
	}
	d.values("pool", older.Pool, m.Pool)
	d.others(older, m, machineFieldNames)
	switch m.Condition {
	case older.Condition:
	case "":
		d.Names, d.Phrases = append(d.Names, "condition"), append(d.Phrases, "it takes tasks again")
	default:
		d.Names, d.Phrases = append(d.Names, "condition"), append(d.Phrases, "it takes no new tasks: "+m.Condition)
	}
	return d
}
