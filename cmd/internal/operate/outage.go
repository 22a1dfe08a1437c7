package operate

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
)

// probePatience is longer than a master takes to say that it has no majority.
const probePatience = 4 * time.Second

// Outage asks each master by itself, and makes of that the health of a cell that has not answered.
// It returns nil if the trouble is the caller's own, such as credentials of another cell.
func Outage(ctx context.Context, addresses []string, config *tls.Config) *api.CellHealth {
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	health := &api.CellHealth{State: "critical"}
	var asking sync.WaitGroup
	for _, address := range slices.Sorted(slices.Values(addresses)) {
		master := &api.MasterStatus{Address: address}
		health.Masters = append(health.Masters, master)
		asking.Go(func() { probe(ctx, master, config) })
	}
	asking.Wait()
	finding := &api.Finding{Severity: health.State, Kind: "no_majority", SubjectKind: "master", Command: "borgcfg status"}
	for _, master := range health.Masters {
		switch master.State {
		case "":
			return nil
		case "unreachable":
			finding.Subjects = append(finding.Subjects, master.Address)
		}
	}
	all, running := len(addresses), len(addresses)-len(finding.Subjects)
	switch lacking := all/2 + 1 - running; {
	case running == 0:
		finding.Kind, finding.Summary = "no_master", "No master answers from here. Check the network, and that each runs `borgmaster serve` on its folder."
	case lacking > 0:
		finding.Summary = fmt.Sprintf("The cell has no majority, with %d of %d masters running. Start %s more with `borgmaster serve`, or if they are lost for good, see `borgmaster restore --help`.",
			running, all, cell.Count(lacking, "master"))
	default:
		finding.Summary = fmt.Sprintf("%d of %d masters are running, and have no leader. Check that they reach each other, two ports above these.", running, all)
	}
	finding.Summary += " Running tasks go on, but nothing is scheduled."
	if finding.Count = uint32(len(finding.Subjects)); finding.Count > 0 {
		finding.Subject = finding.Subjects[0]
	}
	health.Findings = []*api.Finding{finding}
	return health
}

// probe leaves the state empty if trying again would be pointless.
func probe(ctx context.Context, master *api.MasterStatus, config *tls.Config) {
	connection, err := client.DialOne(master.Address, config)
	if err == nil {
		defer connection.Close()
		_, err = api.NewMasterClient(connection).Describe(ctx, &api.DescribeRequest{})
	}
	switch cause, lasting := outageCause(status.Convert(err).Message()); {
	case lasting:
	case err == nil:
		master.State, master.Notes = "up", []string{"it answers again"}
	case fromRunningMaster(cause):
		master.State, master.Notes = "up", []string{"running, but " + cause}
	default:
		master.State, master.Notes = "unreachable", []string{cause}
	}
}
