package state

import (
	"encoding/binary"
	"slices"

	"borgcell/cell"
)

// Key identifies the record. In the order of their keys, records come after all that they refer to.
func (r *Record) Key() string {
	switch kind := r.Kind.(type) {
	case *Record_Meta:
		return "a"
	case *Record_Owner:
		return "b" + kind.Owner.Name
	case *Record_User:
		return "c" + kind.User.Name
	case *Record_Token:
		return "d" + kind.Token.Id
	case *Record_Receipt:
		return "e" + kind.Receipt.Id
	case *Record_Quota:
		return numberedKey('f', 0, uint32(kind.Quota.Band)) + kind.Quota.Owner
	case *Record_Pool:
		return "g" + kind.Pool.Name
	case *Record_Reclaimed:
		return "n" + kind.Reclaimed.Machine
	case *Record_Silence:
		return "o" + kind.Silence.Machine
	case *Record_Hold:
		return "x" + kind.Hold.Machine
	case *Record_Departure:
		return "l" + kind.Departure.id()
	case *Record_Unknown:
		return numberedKey('w', kind.Unknown.Placement.Id, 0)
	case *Record_Secret:
		return "h" + kind.Secret.Name
	case *Record_Volume:
		return "i" + kind.Volume.Name + " " + kind.Volume.Machine
	case *Record_Machine:
		return "m" + kind.Machine.Name
	case *Record_Version:
		return numberedKey('p', kind.Version.JobId, kind.Version.Number)
	case *Record_Job:
		return numberedKey('r', kind.Job.Id, 0)
	case *Record_Roster:
		return numberedKey('s', kind.Roster.JobId, 0)
	case *Record_Results:
		return numberedKey('s', kind.Results.JobId, 1+kind.Results.Block)
	case *Record_Output:
		return numberedKey('u', kind.Output.JobId, kind.Output.Index)
	case *Record_Task:
		return numberedKey('t', kind.Task.JobId, kind.Task.Index)
	case *Record_Ledger:
		return "yl"
	case *Record_Meter:
		return "ym" + kind.Meter.Owner + "/" + kind.Meter.Job + " " + cell.Band(kind.Meter.Band).String()
	case *Record_Period:
		return numberedKey('y', uint64(kind.Period.StartMs), 0)
	case *Record_Placement:
		return numberedKey('v', kind.Placement.Id, 0)
	}
	panic("state: a record of no kind")
}

func numberedKey(prefix byte, id uint64, number uint32) string {
	key := [13]byte{prefix}
	binary.BigEndian.PutUint64(key[1:], id)
	binary.BigEndian.PutUint32(key[9:], number)
	return string(key[:])
}

func (m *Meta) record() *Record      { return &Record{Kind: &Record_Meta{m}} }
func (o *Owner) record() *Record     { return &Record{Kind: &Record_Owner{o}} }
func (p *Pool) record() *Record      { return &Record{Kind: &Record_Pool{p}} }
func (r *Reclaimed) record() *Record { return &Record{Kind: &Record_Reclaimed{r}} }
func (s *Silence) record() *Record   { return &Record{Kind: &Record_Silence{s}} }
func (u *User) record() *Record      { return &Record{Kind: &Record_User{u}} }
func (t *Token) record() *Record     { return &Record{Kind: &Record_Token{t}} }
func (r *Receipt) record() *Record   { return &Record{Kind: &Record_Receipt{r}} }

func quotaRecord(q *cell.Quota) *Record         { return &Record{Kind: &Record_Quota{q}} }
func holdRecord(h *cell.Hold) *Record           { return &Record{Kind: &Record_Hold{h}} }
func machineRecord(m *cell.Machine) *Record     { return &Record{Kind: &Record_Machine{m}} }
func versionRecord(v *cell.Version) *Record     { return &Record{Kind: &Record_Version{v}} }
func jobRecord(j *cell.Job) *Record             { return &Record{Kind: &Record_Job{j}} }
func taskRecord(t *cell.Task) *Record           { return &Record{Kind: &Record_Task{t}} }
func unknownRecord(u *cell.Unknown) *Record     { return &Record{Kind: &Record_Unknown{u}} }
func placementRecord(p *cell.Placement) *Record { return &Record{Kind: &Record_Placement{p}} }

// Empty reports whether nothing happened.
func (c *Changes) Empty() bool { return len(c.Records) == 0 && len(c.Events) == 0 }

// Soft reports whether the record is left out of the store, since each master finds it out anew.
func (r *Record) Soft() bool { return r.GetReclaimed() != nil || r.GetSilence() != nil }

// Soft reports whether there is nothing to store.
func (c *Changes) Soft() bool {
	return len(c.Events) == 0 && !slices.ContainsFunc(c.Records, func(r *Record) bool { return !r.Soft() })
}
