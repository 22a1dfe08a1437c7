package view

import (
	"fmt"

	"borgcell/cell/api"
)

// Addresses lists healthy tasks.
func Addresses(list []*api.AddressStatus) *Table {
	return tableOf(list, func(address *api.AddressStatus) []string {
		return []string{fmt.Sprint(address.Index), address.Host, pairs(address.Ports, func(port uint32) string { return fmt.Sprint(port) })}
	}, "INDEX", "HOST", "PORTS")
}
