//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cmd/internal/testbed"
)

// retryPause is borgcfg's.
const retryPause = 100 * time.Millisecond

// daemon is a master or a borglet of a benchmark's cell, which can be started again.
type daemon struct {
	*testbed.Process
	dir, address string
}

// addMasters returns all of a cell's masters, once it has that many.
func addMasters(ctx context.Context, bed *testbed.Cell, count int) ([]*daemon, error) {
	masters := []*daemon{{bed.Master, filepath.Dir(bed.AdminFile()), bed.Admin.Masters[0]}}
	for len(masters) < count {
		m := &daemon{dir: filepath.Join(bed.Dir, fmt.Sprint("master-", len(masters)+1))}
		token, err := bed.Token(ctx, "master")
		if err == nil {
			err = m.start(ctx, bed, "--listen", "127.0.0.1:0", "--join", token)
		}
		if err != nil {
			return nil, err
		}
		all, err := describeMasters(ctx, bed)
		if err != nil {
			return nil, err
		}
		for _, listed := range all {
			if !slices.ContainsFunc(masters, func(known *daemon) bool { return known.address == listed.Address }) {
				m.address = listed.Address
			}
		}
		masters = append(masters, m)
	}
	return masters, nil
}

func (m *daemon) start(ctx context.Context, bed *testbed.Cell, flags ...string) (err error) {
	m.Process, err = bed.Start(ctx, "borgmaster", append([]string{"serve", "--dir", m.dir}, flags...)...)
	return err
}

func describeMasters(ctx context.Context, bed *testbed.Cell) (masters []*api.MasterStatus, err error) {
	err = persist(ctx, func(string) error {
		about, err := bed.Client.Describe(ctx, &api.DescribeRequest{})
		masters = about.GetMasters()
		return err
	})
	return masters, err
}

// persist repeats a call, under one request id, while the cell is unavailable.
func persist(ctx context.Context, call func(requestID string) error) error {
	for id := rand.Text(); ; {
		if err := call(id); status.Code(err) != codes.Unavailable {
			return err
		}
		if err := sleep(ctx, retryPause); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
