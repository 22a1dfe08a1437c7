package view

import (
	"encoding/json"
	"fmt"
	"strings"

	"borgcell/cell"
)

// Addresses lists healthy tasks.
func Addresses(list cell.Endpoints) *Table {
	return tableOf(list, func(e *cell.Endpoint) []string {
		var ports []string
		for _, port := range e.Ports {
			ports = append(ports, fmt.Sprintf("%s=%d", port.Name, port.Number))
		}
		return []string{fmt.Sprint(e.Index), e.Host, strings.Join(ports, ",")}
	}, "INDEX", "HOST", "PORTS")
}

// AddressesJSON is healthy tasks as an array on one line. Ports are by name, as those of a task are.
type AddressesJSON cell.Endpoints

// MarshalJSON writes [] if there are none.
func (list AddressesJSON) MarshalJSON() ([]byte, error) {
	type address struct {
		Index uint32            `json:"index"`
		Host  string            `json:"host"`
		Ports map[string]uint32 `json:"ports"`
	}
	addresses := make([]address, len(list))
	for i, e := range list {
		addresses[i] = address{e.Index, e.Host, map[string]uint32{}}
		for _, port := range e.Ports {
			addresses[i].Ports[port.Name] = port.Number
		}
	}
	return json.Marshal(addresses)
}
