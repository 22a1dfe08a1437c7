package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/identity"
)

const (
	faultsBeforeQuarantine = 3
	// Each quarantine in a row lasts one step longer.
	quarantineStep = time.Minute
	maxQuarantine  = 10 * time.Minute

	maxAttrs      = 128
	maxAttrLength = 1024
)

// CheckMachineName refuses a name that another key holds: whoever has a token must not take over a machine's tasks.
func (c *Cell) CheckMachineName(name, keyID string) error {
	if m := c.machines[name]; m != nil && m.KeyId != keyID {
		return status.Errorf(codes.AlreadyExists, "the cell already has a machine named %s, at %s: choose another --name, or if that one is gone for good, run `borgcfg forget %[1]s`",
			name, m.Address)
	}
	return nil
}

// CheckAdmission refuses a machine that is not known, and has no valid token either.
func (c *Cell) CheckAdmission(who identity.Identity, token string, now time.Time) error {
	switch {
	case c.Honours(who) || c.mayReturn(who):
	case token == "":
		return status.Errorf(codes.PermissionDenied, "the cell has forgotten the machine %s: start it with a new --join token", who.Name)
	default:
		if _, err := c.CheckToken(token, MachineToken, now); err != nil {
			return err
		}
	}
	return c.CheckMachineName(who.Name, who.KeyID)
}

// Register admits a machine that has just answered at its address, or records the new address of a known one.
func (tx *Tx) Register(name, keyID, address string, info *cell.MachineInfo) error {
	if err := tx.CheckMachineName(name, keyID); err != nil {
		return err
	}
	m := tx.machines[name]
	if m == nil {
		if err := checkInfo(info); err != nil {
			return err
		}
		if departure := tx.departure(name, keyID); departure != nil {
			tx.remove(departure.record())
		}
		record := &cell.Machine{Name: name, KeyId: keyID, Address: address, Info: info}
		if tx.restored() {
			record.Survey = cell.Machine_JOINED
		}
		tx.put(machineRecord(record))
		tx.Reclaim(tx.machines[name], &cell.Resources{})
		tx.logMachine("enrolled", tx.machines[name], "at %s, with %s", address, info.Capacity.Amount())
		tx.takeStock(tx.machines[name])
		return nil
	}
	if m.Address != address {
		tx.updateMachine(m, func(record *cell.Machine) { record.Address = address })
		tx.logMachine("moved", m, "to %s", address)
	}
	return tx.Reached(m, info)
}

func checkInfo(info *cell.MachineInfo) error {
	capacity := info.GetCapacity().Amount()
	switch {
	case info == nil || slices.Min(capacity[:]) < 0 || slices.Max(capacity[:]) > cell.MaxSize || capacity[cell.CPU] > cell.MaxCPUMillis:
		return status.Error(codes.InvalidArgument, "the machine's capacity is out of range")
	case capacity[cell.GPU]%cell.WholeGPU != 0 || capacity[cell.GPU] > cell.MaxGPUs*cell.WholeGPU:
		return status.Errorf(codes.InvalidArgument, "a machine has up to %d whole GPUs", cell.MaxGPUs)
	case info.PortLow > info.PortHigh || info.PortHigh > 65535:
		return status.Errorf(codes.InvalidArgument, "%d-%d is not a range of ports", info.PortLow, info.PortHigh)
	case len(info.Attrs) > maxAttrs:
		return status.Errorf(codes.InvalidArgument, "the machine has %d attributes, and the limit is %d", len(info.Attrs), maxAttrs)
	}
	for _, name := range info.Volumes {
		if err := cell.CheckVolumeName(name); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
	}
	for key, value := range info.Attrs {
		if len(key)+len(value) > maxAttrLength {
			return status.Errorf(codes.InvalidArgument, "the attribute %.40q is longer than %d bytes", key, maxAttrLength)
		}
	}
	return nil
}

// Reached records that a machine answered, and what it said of itself, if anything.
func (tx *Tx) Reached(m *Machine, info *cell.MachineInfo) error {
	if m.Unreachable {
		tx.updateMachine(m, func(record *cell.Machine) { record.Unreachable = false })
		tx.logMachine("up", m, "it answers again")
		tx.endSilence(m)
		for _, unknown := range sortedValues(m.Unknown) {
			tx.matchTask(unknown.Job, unknown.Placement.Index)
		}
	}
	if info == nil || proto.Equal(info, m.Info) {
		return nil
	}
	if err := checkInfo(info); err != nil {
		return err
	}
	if changed := info.DifferencesFrom(m.Info); changed.Names != nil {
		tx.log(&cell.Event{Kind: "changed", Machine: m.Name, Changed: changed.Names, Message: changed.String()})
	}
	tx.updateMachine(m, func(record *cell.Machine) { record.Info = info })
	tx.takeStock(m)
	return nil
}

// NoteCertificate records how a machine's certificate stands.
func (tx *Tx) NoteCertificate(m *Machine, standing *cell.CertificateStanding) {
	if standing.Problem != "" && m.Certificate.GetProblem() == "" {
		tx.logMachine("certificate", m, "it cannot be renewed: %s", standing.Problem)
	}
	tx.updateMachine(m, func(record *cell.Machine) { record.Certificate = standing })
}

// SoonestExpiry returns when the first certificate of a reachable machine ends, in milliseconds, or zero if none is known.
func (c *Cell) SoonestExpiry() (soonest int64) {
	for m := range c.Machines() {
		if expires := m.Certificate.GetExpiresMs(); expires != 0 && !m.Unreachable {
			soonest = min(cmp.Or(soonest, expires), expires)
		}
	}
	return soonest
}

// Missed records that a machine does not answer. Its tasks stay for now, since they may well be running.
func (tx *Tx) Missed(m *Machine, cause string) {
	if tx.silences[m.Name] == nil {
		tx.put((&Silence{Machine: m.Name, SinceMs: tx.now}).record())
	}
	if !m.Unreachable {
		tx.updateMachine(m, func(record *cell.Machine) { record.Unreachable = true })
		tx.logMachine("unreachable", m, "%s", cause)
	}
	if m.Survey == cell.Machine_AWAITED {
		tx.setSurvey(m, cell.Machine_OVERDUE)
	}
}

// FindMachine is Machine with an error for the user.
func (c *Cell) FindMachine(name string) (*Machine, error) {
	if m := c.machines[name]; m != nil {
		return m, nil
	}
	return nil, status.Errorf(codes.NotFound, "there is no machine %q", name)
}

// Forget removes a machine on an operator's word that it is gone, and returns how many tasks were on it.
func (tx *Tx) Forget(name string) (int, error) {
	if tx.barReturn(name) && tx.machines[name] == nil {
		tx.log(&cell.Event{Kind: "forgotten", Machine: name, Message: "it now needs a token to return"})
		return 0, nil
	}
	m, err := tx.FindMachine(name)
	if err != nil {
		return 0, err
	}
	tasks := m.Tasks()
	if tasks > 0 && !m.Unreachable {
		return 0, status.Errorf(codes.FailedPrecondition, "%s is up and has %s, which would then run twice: shut it down first", name, cell.Count(tasks, "task"))
	}
	tx.removeMachine(m, "its machine was forgotten")
	tx.logMachine("forgotten", m, "it had %s", cell.Count(tasks, "task"))
	return tasks, nil
}

// removeMachine writes off its tasks for a reason.
func (tx *Tx) removeMachine(m *Machine, reason string) {
	for _, id := range slices.Sorted(maps.Keys(m.Placements)) {
		tx.writeOff(m, id, reason)
	}
	for _, unknown := range sortedValues(m.Unknown) {
		tx.endUnknown(unknown, reason)
	}
	tx.setSurvey(m, cell.Machine_SURVEYED)
	tx.endSilence(m)
	tx.Release(m.Hold)
	tx.Reclaim(m, nil)
	tx.strandVolumes(m)
	tx.remove(machineRecord(m.Machine))
}

// judgeMachine quarantines a machine that keeps failing to start tasks, so that it does not swallow the whole queue.
func (tx *Tx) judgeMachine(m *Machine, progress *cell.Progress) {
	switch {
	case m.QuarantinedUntilMs != 0:
	case progress.Phase == cell.Progress_ENDED && progress.Exit.GetCause() == cell.Exit_MACHINE_FAULT:
		tx.updateMachine(m, func(record *cell.Machine) {
			record.Faults++
			record.LastFault = progress.Exit.Reason
			if record.Faults >= faultsBeforeQuarantine {
				length := min(quarantineStep*time.Duration(record.Faults+1-faultsBeforeQuarantine), maxQuarantine)
				record.QuarantinedUntilMs = tx.now + length.Milliseconds()
				tx.logMachine("quarantined", m, "for %s: %s", cell.FormatDuration(length), record.LastFault)
			}
		})
	case m.Faults > 0 && progress.StartedMs != 0:
		tx.updateMachine(m, func(record *cell.Machine) { record.Faults, record.LastFault = 0, "" })
	}
}

func (tx *Tx) updateMachine(m *Machine, change func(*cell.Machine)) {
	record := proto.CloneOf(m.Machine)
	record.Info = m.Info // The same pointer tells constraint sets that their verdicts hold.
	change(record)
	tx.put(machineRecord(record))
}

func (tx *Tx) logMachine(kind string, m *Machine, format string, args ...any) {
	tx.log(&cell.Event{Kind: kind, Machine: m.Name, Message: fmt.Sprintf(format, args...)})
}
