package operate

import (
	"context"

	"borgcell/cell"
	"borgcell/cell/api"
)

// WatchAddresses shows the healthy tasks of a job at once, and again after each change for as long as show returns
// no error. It goes on through an outage, after which the first list may be the same as the last.
func (s *Session) WatchAddresses(ctx context.Context, job string, show func(cell.Endpoints) error) error {
	return s.persist(ctx, func() error {
		var list cell.Endpoints
		return receive(ctx, s, s.Master.WatchAddresses, &api.ListRequest{Name: job}, func(change *cell.AddressChange) error {
			if list = list.After(change); change.More {
				return nil
			}
			return show(list)
		})
	})
}
