package keeper

import (
	"encoding/json"
	"path/filepath"

	"borgcell/cell/durable"
)

// Naming is how tasks resolve names. It lies in a file, so that a keeper has it with no borglet, and looks there every second.
type Naming struct {
	// Masters are the addresses of the cell's name servers.
	Masters []string `json:"masters"`
	// HostConf is the resolv.conf by which all other names are resolved.
	HostConf string `json:"host_conf"`
	// Off leaves tasks with that alone.
	Off bool `json:"off"`
}

func (f Folders) namingFile() string { return filepath.Join(f.Home, "naming.json") }

// SetNaming takes effect by the next Connect, or within a second.
func (f Folders) SetNaming(naming Naming) error {
	data, err := json.Marshal(naming)
	if err != nil {
		return err
	}
	return durable.WriteFile(f.namingFile(), data, 0o600)
}

// TasksCopy returns the file that tasks see in place of one of the host's, such as /etc/resolv.conf. It exists
// only on a machine whose tasks have mount namespaces, and is changed in place. It is among their folders, since only those are sure to be in sight there.
func (f Folders) TasksCopy(hostFile string) string {
	return filepath.Join(f.Work, ".etc", filepath.Base(hostFile))
}
