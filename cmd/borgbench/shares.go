//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/testbed"
)

type teamShare struct {
	Weight float64 `json:"weight"`
	Task   string  `json:"task"`
	// Fair is the dominant share that weighted dominant-resource fairness gives it, and Share the mean that it had.
	Fair  float64 `json:"fair"`
	Share float64 `json:"share"`

	name   string
	demand cell.Amount
}

type sharesResult struct {
	Teams [2]*teamShare `json:"teams"`
	// WorstError is the largest |share / fair - 1|.
	WorstError float64 `json:"worst_error"`
}

const (
	shareMachines = 3
	shareWarmUp   = 10 * time.Second
	shareSampling = 30 * time.Second
	// Each task sleeps for 1 to 3 seconds, by its index.
	shareCommand = `exec sleep "$((1 + BORG_TASK_INDEX * 7 % 2)).$((BORG_TASK_INDEX * 37 % 90 + 10))"`
)

var shareMachine = cell.Amount{cell.CPU: 16_000, cell.RAM: 64 * cell.GiB}

func sharesCommand(r *rig) *cobra.Command {
	return &cobra.Command{
		Use:   "shares",
		Short: "Measure how two teams weighted 2:1 share a full cell",
		Long: `Measure how two teams weighted 2:1 share a full cell.

Three real borglets each offer 16 cores and 64GiB. Both teams have a deep backlog of tasks that
sleep for 1 to 3 seconds: one needs mostly CPU, the other mostly memory. After 10 seconds the
teams' dominant shares are averaged over 30.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return repeat(command.Context(), r, measureShares) },
	}
}

func measureShares(ctx context.Context, bed *testbed.Cell) (sharesResult, error) {
	result := sharesResult{Teams: [2]*teamShare{
		{name: "heavy", Weight: 2, demand: cell.Amount{cell.CPU: 1000, cell.RAM: cell.GiB}},
		{name: "light", Weight: 1, demand: cell.Amount{cell.CPU: 500, cell.RAM: 4 * cell.GiB}},
	}}
	var err error
	if os.Geteuid() != 0 {
		err = errors.New("this needs root, without which a borglet serves only one owner")
	}
	for i := 0; err == nil && i < shareMachines; i++ {
		_, err = addBorglet(ctx, bed, fmt.Sprint("m", i), "--cpu", cell.CPU.Format(shareMachine[cell.CPU]), "--ram", cell.RAM.Format(shareMachine[cell.RAM]))
	}
	for _, team := range result.Teams {
		if err == nil {
			err = team.queueBacklog(ctx, bed.Client)
		}
	}
	if err == nil {
		err = result.sample(ctx, bed.Client)
	}
	result.compareWithFair()
	return result, err
}

func (t *teamShare) queueBacklog(ctx context.Context, client api.MasterClient) error {
	_, teamErr := client.SetTeam(ctx, &api.SetTeamRequest{Name: t.name, Weight: &t.Weight})
	_, quotaErr := client.SetQuota(ctx, &api.SetQuotaRequest{Owner: t.name, Band: cell.Batch.String()})
	return errors.Join(teamErr, quotaErr, submitAll(ctx, client, []*cell.JobSpec{{
		Kind: cell.JobSpec_BATCH, Owner: t.name, Name: "backlog", Replicas: new(uint32(100_000)), Shell: shareCommand, Resources: t.demand.Resources(),
	}}, 1))
}

func (r *sharesResult) sample(ctx context.Context, client api.MasterClient) error {
	const interval = 50 * time.Millisecond
	ticker, start, samples := time.NewTicker(interval), time.Now(), 0.0
	defer ticker.Stop()
	for time.Since(start) < shareWarmUp+shareSampling {
		<-ticker.C
		var page *api.TeamPage
		teams, err := client.ListTeams(ctx, &api.ListRequest{})
		if err == nil {
			page, err = teams.Recv()
		}
		if err != nil {
			return err
		}
		if time.Since(start) > shareWarmUp {
			samples++
			for i, team := range r.Teams { // Both lists are in the order of the names.
				team.Share += (page.Teams[i].BatchShare - team.Share) / samples
			}
		}
	}
	return nil
}

// compareWithFair grows both shares in the ratio of the weights until some resource is used up.
func (r *sharesResult) compareWithFair() {
	capacity, unit := shareMachine.Times(shareMachines), math.Inf(1)
	for _, d := range []cell.Dimension{cell.CPU, cell.RAM} {
		var perUnit float64
		for _, team := range r.Teams {
			perUnit += team.Weight * float64(team.demand[d]) / team.demand.DominantShare(capacity)
		}
		unit = min(unit, float64(capacity[d])/perUnit)
	}
	for _, team := range r.Teams {
		r.WorstError = max(r.WorstError, round(math.Abs(team.Share/(team.Weight*unit)-1), 3))
		team.Task, team.Fair, team.Share = team.demand.String(), round(team.Weight*unit, 3), round(team.Share, 3)
	}
}
