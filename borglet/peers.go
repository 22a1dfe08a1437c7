package borglet

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"

	"borgcell/borglet/keeper"
	"borgcell/cell"
	"borgcell/cell/api"
)

const (
	// peersFile lies in the folder of each task of a gang.
	peersFile = tempDir + "/borg-peers"
	// maxPeerLists keeps a large gang's lists from passing the kernel's limits on an environment.
	maxPeerLists = 100_000
)

// peerFacts returns the variables from which a task learns of the rest of its gang. Other tasks have none.
func peerFacts(placement *cell.Placement, launch *api.Launch, dir string) map[string]string {
	members, ports := launch.Roster.GetMembers(), launch.Version.Spec.Ports
	if len(members) == 0 {
		return nil
	}
	if launch.Version.Spec.Image != nil {
		dir = keeper.TaskDir
	}
	var localRank, localSize uint32
	lists, size := map[string][]string{}, 0
	list := func(variable, item string) {
		if size += len(item) + 1; size <= maxPeerLists {
			lists[variable] = append(lists[variable], item)
		}
	}
	for rank, member := range members {
		if member.Machine == placement.Machine {
			if localSize++; uint32(rank) < placement.Index {
				localRank++
			}
		}
		list("BORG_PEERS", member.Host)
		for i, port := range ports {
			list(cell.PeersVariable(port.Name), net.JoinHostPort(member.Host, decimal(member.Ports[i])))
		}
	}
	facts := map[string]string{
		"BORG_RANK": decimal(placement.Index), "BORG_LOCAL_RANK": decimal(localRank), "BORG_LOCAL_REPLICAS": decimal(localSize),
		"BORG_LEADER_HOST": members[0].Host, "BORG_GANG_FILE": filepath.Join(dir, peersFile),
	}
	for i, port := range ports {
		facts[cell.LeaderPortVariable(port.Name)] = decimal(members[0].Ports[i])
	}
	if size <= maxPeerLists {
		for variable, items := range lists {
			facts[variable] = strings.Join(items, ",")
		}
	}
	return facts
}

// peersText has a line for each task: its rank, host and machine, and then its ports in the order of the spec.
func peersText(roster *cell.Roster) string {
	var text strings.Builder
	for rank, member := range roster.Members {
		fmt.Fprintf(&text, "%d %s %s", rank, member.Host, member.Machine)
		for _, port := range member.Ports {
			fmt.Fprintf(&text, " %d", port)
		}
		text.WriteByte('\n')
	}
	return text.String()
}

// newAttempt reports whether a launch brings a gang's next roster. None is placed before the last has gone, so one for each version will do.
func newAttempt(known, launch *api.Launch) bool {
	return launch.Roster != nil && launch != known && !proto.Equal(known.Roster, launch.Roster)
}
