package borglet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borglet/packages"
	"borgcell/cell"
	"borgcell/cell/api"
)

const (
	maxFetchDelay = 2 * time.Second
	callTimeout   = 10 * time.Second
	// slowFetch is how long a package may take before the user is told what the task is waiting for.
	slowFetch = 500 * time.Millisecond
)

// obtain gets a package, and waits for as long as the masters are out of reach.
func (p *preparer) obtain(ctx context.Context, placement uint64, owner string, pkg *cell.Package, note func(string)) (*packages.Tree, error) {
	return p.obtainBy(ctx, &api.FetchPackageRequest{PlacementId: placement, Digest: pkg.Digest}, owner, pkg.Name, fmt.Sprintf("the package %q", pkg.Name), note)
}

// obtainBy is obtain for any archive whose entries lie below name.
func (p *preparer) obtainBy(ctx context.Context, request *api.FetchPackageRequest, owner, name, what string, note func(string)) (tree *packages.Tree, err error) {
	fetch := func(ctx context.Context, archive io.Writer) error { return p.fetch(ctx, request, archive) }
	err = persist(ctx, func() (err error) {
		defer noteIfSlow(note, "fetching "+what)()
		tree, err = p.cache.Get(ctx, owner, &cell.Package{Name: name, Digest: request.Digest}, fetch)
		return err
	}, func(string) { note("waiting for a master, to fetch " + what) })
	switch {
	case err == nil:
		return tree, nil
	case errors.Is(err, errRefused):
		return nil, fmt.Errorf("%w: %w", packages.ErrUnusable, err)
	}
	return nil, explainPackageError(err)
}

func (p *preparer) fetch(ctx context.Context, request *api.FetchPackageRequest, archive io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := p.masters.FetchPackage(ctx, request)
	for err == nil {
		var piece *api.PackageData
		if piece, err = stream.Recv(); err == nil {
			_, err = archive.Write(piece.Data)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

var errRefused = errors.New("the master says")

// persist repeats a call to the masters until it succeeds, is refused for good, or ctx ends.
func persist(ctx context.Context, call func() error, waiting func(trouble string)) error {
	for delay := 50 * time.Millisecond; ; delay = min(2*delay, maxFetchDelay) {
		err := call()
		refusal, fromMaster := status.FromError(err)
		switch code := refusal.Code(); {
		case err == nil || !fromMaster:
			return err
		case code == codes.NotFound || code == codes.PermissionDenied || code == codes.InvalidArgument || code == codes.DataLoss:
			return fmt.Errorf("%w: %s", errRefused, refusal.Message())
		case ctx.Err() == nil:
			waiting(refusal.Message())
		}
		if !sleep(ctx, delay) {
			return ctx.Err()
		}
	}
}

// askMasters is persist for a short call, and returns how a launch ends that cannot have what it asks for.
func askMasters(ctx context.Context, what string, note func(string), call func(context.Context) error) *cell.Exit {
	err := persist(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return call(ctx)
	}, func(string) { note("waiting for a master, to fetch its " + what) })
	if errors.Is(err, errRefused) {
		return cannotLaunch("its " + what + " cannot be had: " + err.Error())
	} else if err != nil {
		return failedToPrepare(err)
	}
	return nil
}

// noteIfSlow tells the user what a task is waiting for, unless done is called soon.
func noteIfSlow(note func(string), text string) (done func()) {
	noted := make(chan struct{})
	slow := time.AfterFunc(slowFetch, func() {
		note(text)
		close(noted)
	})
	return sync.OnceFunc(func() {
		if !slow.Stop() {
			<-noted // A late note must not land on a later phase.
		}
	})
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
