package borglet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"borgcell/borglet/packages"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/durable"
)

const parallelInputs = 8

// lineOf returns where a placement's line of for_each is kept, so that its later launches need no master.
func (f *folder) lineOf(id uint64) string { return filepath.Join(f.Placement(id), "line") }

// inputs are the outputs of earlier tasks that a task takes, from the cache.
type inputs struct {
	index    uint32
	archives []*api.InputArchive
	trees    []*packages.Tree
}

// fetchInputs gets a placement's line and inputs. They must be released even if it fails.
func (p *preparer) fetchInputs(ctx context.Context, in *inputs, placement *cell.Placement, spec *cell.JobSpec, note func(string)) *cell.Exit {
	if spec.ForEach == nil && len(spec.Inputs) == 0 {
		return nil
	}
	id := placement.Id
	if _, err := os.Stat(p.folder.lineOf(id)); err == nil && len(spec.Inputs) == 0 {
		return nil
	}
	in.index = placement.Index
	var line string
	err := persist(ctx, func() (err error) {
		line, in.archives, err = p.listInputs(ctx, id)
		return err
	}, func(string) { note("waiting for a master, to fetch its input") })
	if errors.Is(err, errRefused) {
		return cannotLaunch("its input cannot be had: " + err.Error())
	}
	if err == nil && spec.ForEach != nil {
		if err = os.MkdirAll(p.folder.Placement(id), 0o700); err == nil {
			err = durable.WriteFile(p.folder.lineOf(id), []byte(line), 0o600)
		}
	}
	if err != nil {
		return failedToPrepare(err)
	}
	in.trees = make([]*packages.Tree, len(in.archives))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelInputs)
	for i, archive := range in.archives {
		group.Go(func() (err error) {
			what := "the outputs of " + spec.Inputs[archive.Input].Job
			request := &api.FetchPackageRequest{PlacementId: id, Digest: archive.Digest, Input: archive}
			if in.trees[i], err = p.obtainBy(ctx, request, spec.Owner, cell.OutputsRoot, what, note); err != nil {
				return fmt.Errorf("its input %q %w", spec.Inputs[archive.Input].Job, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return failedToPrepare(err)
	}
	return nil
}

func (p *preparer) listInputs(ctx context.Context, id uint64) (line string, archives []*api.InputArchive, err error) {
	stream, err := p.masters.ListInputs(ctx, &api.ListInputsRequest{PlacementId: id})
	for err == nil {
		var page *api.InputPage
		page, err = stream.Recv()
		line, archives = line+page.GetLine(), append(archives, page.GetArchives()...)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return line, archives, err
}

// install fails for a path that none of an input's tasks has written.
func (in *inputs) install(folder packages.Folder, spec *cell.JobSpec) error {
	found := make([]bool, len(spec.Inputs))
	for i, archive := range in.archives {
		input := spec.Inputs[archive.Input]
		part := input.PathFor(in.index)
		if _, err := os.Lstat(filepath.Join(in.trees[i].Dir, cell.OutputsRoot, part)); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		found[archive.Input] = true
		if err := folder.InstallPart(in.trees[i], part, filepath.Join(cell.InputsDir, input.Job, decimal(archive.Index), part)); err != nil {
			return fmt.Errorf("its input %q %w", input.Job, explainPackageError(err))
		}
	}
	if at := slices.Index(found, false); at >= 0 {
		return fmt.Errorf("its input %q %w: there is no %q among those outputs", spec.Inputs[at].Job, packages.ErrUnusable, spec.Inputs[at].PathFor(in.index))
	}
	return nil
}

func (in *inputs) release() {
	for _, tree := range in.trees {
		if tree != nil {
			tree.Release()
		}
	}
}
