//go:build linux

package testbed

import (
	"errors"
	"io"

	"google.golang.org/grpc"
)

// Collect returns the items of all of a stream's pages.
func Collect[Page, Item any](stream grpc.ServerStreamingClient[Page], err error, itemsOf func(*Page) []Item) ([]Item, error) {
	var items []Item
	for err == nil {
		var page *Page
		if page, err = stream.Recv(); err == nil {
			items = append(items, itemsOf(page)...)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return items, err
}
