package usage

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/quota"
	"borgcell/state"
)

// Charges sums up a period for the request's owner, or for all.
func Charges(statement *state.Statement, request *api.ChargesRequest, since, until time.Time) (*api.Charges, error) {
	since, until = statement.Edge(since), statement.Edge(until)
	tally := state.Tally{}
	err := statement.Each(since, until, func(key state.MeterKey, accrued quota.Accrual) {
		if !request.ByJob {
			key.Job = ""
		}
		if request.Owner == "" || request.Owner == key.Owner {
			tally.Add(key, accrued)
		}
	})
	charges := &api.Charges{Since: timestamppb.New(since), Until: timestamppb.New(until)}
	for _, key := range slices.SortedFunc(maps.Keys(tally), state.MeterKey.Compare) {
		requested, used := &tally[key].Requested, &tally[key].Used
		charge := &api.Charge{
			Owner: key.Owner, Band: key.Band.String(),
			RequestedCoreHours: requested.Hours(cell.CPU), UsedCoreHours: used.Hours(cell.CPU),
			RequestedRamGibHours: requested.Hours(cell.RAM), UsedRamGibHours: used.Hours(cell.RAM),
			RequestedDiskGibHours: requested.Hours(cell.Disk), RequestedGpuHours: requested.Hours(cell.GPU),
		}
		if key.Job != "" {
			charge.Job = key.Owner + "/" + key.Job
		}
		charges.Charges = append(charges.Charges, charge)
	}
	return charges, err
}
