//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"borgcell/cmd/borgbench/internal/peers"
	"borgcell/cmd/borgbench/internal/workload"
)

// peerFlags name the folders that hold peers.
var peerFlags = []struct {
	name        peers.Name
	flag, usage string
}{
	{peers.Nomad, "nomad", "also measure the nomad in this `FOLDER`, which the user nobody can read"},
	{peers.Kubernetes, "kubernetes", "also measure the etcd, kube-apiserver, kube-scheduler and kube-controller-manager in this `FOLDER`"},
	{peers.Slurm, "slurm", "also measure the Slurm and munge whose Debian packages are unpacked at this `ROOT`"},
}

const fullPeersFlag = "full-peers"

// rivals are the peers that a benchmark was pointed at.
type rivals struct {
	peers []peers.Peer
	full  bool
}

// appliesTo returns the annotations of a command whose work those peers can do.
func appliesTo(names ...peers.Name) map[string]string {
	annotations := map[string]string{}
	for _, name := range names {
		annotations[string(name)] = "applies"
	}
	return annotations
}

func applies(command *cobra.Command, name peers.Name) bool {
	return command.Annotations[string(name)] != ""
}

func (r *rivals) declare(flags *pflag.FlagSet) {
	for _, peer := range peerFlags {
		flags.String(peer.flag, "", peer.usage)
	}
	flags.BoolVar(&r.full, fullPeersFlag, false, "give peers all of the work, where they would get a share")
}

func (r *rivals) find(command *cobra.Command) error {
	for _, option := range peerFlags {
		if flag := command.Flag(option.flag); flag.Changed {
			if !applies(command, option.name) {
				return fmt.Errorf("%s has no counterpart on %s: leave out --%s", command.Name(), option.name, option.flag)
			}
			peer, err := peers.Find(option.name, flag.Value.String())
			if err != nil {
				return err
			}
			r.peers = append(r.peers, peer)
		}
	}
	if r.full && len(r.peers) == 0 {
		return errors.New("--" + fullPeersFlag + " needs a peer")
	}
	return nil
}

// share returns how much of a count peers are given, if most is what they can do in half a minute.
func (r *rivals) share(count, most int) int {
	if r.full {
		return count
	}
	return min(count, most)
}

// shareOfJobs also says what the share is.
func (r *rivals) shareOfJobs(work workload.Placing, most int) (*workload.Placing, string) {
	all := len(work.Jobs)
	work.Jobs = work.Jobs[:r.share(all, most)]
	return &work, fmt.Sprintf("%d of %d jobs", len(work.Jobs), all)
}

func peerCommand() *cobra.Command {
	return &cobra.Command{Use: peers.Subcommand, Hidden: true, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		return peers.Serve(command.Context(), os.Stdin, os.Stdout)
	}}
}

// A score is one of Borgcell's figures, and how to get the same from what a peer did.
type score struct {
	name      string
	ours      float64
	theirs    func(peers.Outcome) float64
	lowerWins bool
}

func rateScore(name string, ours float64) score {
	return score{name: name, ours: ours, theirs: func(o peers.Outcome) float64 { return round(float64(o.Tasks)/o.Took.Seconds(), 1) }}
}

// versus is the part of a result that compares. Each ratio is above 1 where Borgcell is ahead.
type versus struct {
	Versus []contest `json:"versus,omitempty"`
}

type contest struct {
	Figure   string     `json:"figure"`
	PeersRan string     `json:"peers_ran"`
	Peers    []entrant  `json:"peers"`
	BestPeer peers.Name `json:"best_peer"`
	Ratio    float64    `json:"ratio"`
}

type entrant struct {
	Peer    peers.Name `json:"peer"`
	Version string     `json:"version"`
	Value   float64    `json:"value"`
	Ratio   float64    `json:"ratio"`
}

func (c contest) String() string {
	var each []string
	for _, e := range c.Peers {
		each = append(each, fmt.Sprintf("%s %g", e.Peer, e.Value))
	}
	return fmt.Sprintf("%s (%s)", strings.Join(each, ", "), c.PeersRan)
}

// compare gives the work to one peer after another.
func (r *rig) compare(ctx context.Context, work peers.Work, size string, scores ...score) (result versus, err error) {
	var outcomes []peers.Outcome
	for _, peer := range r.peers {
		fmt.Fprintf(os.Stderr, "Running %s on %s.\n", size, peer.Name)
		ctx, cancel := context.WithTimeout(ctx, r.timeout)
		outcome, err := peer.Run(ctx, r.dir, work)
		if cancel(); err != nil {
			return result, err
		}
		outcomes = append(outcomes, outcome)
	}
	if len(outcomes) > 0 {
		for _, s := range scores {
			result.Versus = append(result.Versus, s.judge(r.peers, outcomes, size))
		}
	}
	return result, nil
}

func (s score) judge(who []peers.Peer, outcomes []peers.Outcome, size string) contest {
	c := contest{Figure: s.name, PeersRan: size}
	for i, outcome := range outcomes {
		theirs := s.theirs(outcome)
		ratio := s.ours / theirs
		if s.lowerWins {
			ratio = theirs / s.ours
		}
		e := entrant{who[i].Name, outcome.Version, theirs, round(ratio, 2)}
		if c.Peers = append(c.Peers, e); i == 0 || e.Ratio < c.Ratio {
			c.BestPeer, c.Ratio = e.Peer, e.Ratio
		}
	}
	return c
}
