//go:build linux

package faults_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"borgcell/cmd/internal/checkout"
)

// substitution replaces text that occurs once in a source file.
type substitution struct{ file, old, new string }

// plants are bugs that the test must find. They exist only in an overlay of the source, so no program can be built with one by mistake.
var plants = map[string][]substitution{
	"fencing": {
		{"state/store/writer.go", `clientv3.Compare(clientv3.Value(headKey), "=", w.head.encode())`, `clientv3.Compare(clientv3.Version(headKey), ">", -1)`},
		{"state/store/writer.go", `clientv3.Compare(clientv3.ModRevision(headKey), "=", stored.headRevision)`, ``},
	},
	"early-reply": {
		{"borgmaster/committer.go", `err := c.commit(ctx, tx.Commit(), len(batch) > 0)`, `for _, command := range batch {
			if command.actor != "" {
				close(command.done)
			}
		}
		err := c.commit(ctx, tx.Commit(), len(batch) > 0)`},
		{"borgmaster/committer.go", `if err != nil {
				command.err = errNotLeading`, `if command.actor != "" {
				continue
			}
			if err != nil {
				command.err = errNotLeading`},
	},
}

// plant writes changed copies of the source into dir, and returns a file for `go build -overlay`.
func plant(root, dir, name string) (string, error) {
	if plants[name] == nil {
		return "", fmt.Errorf("there is no bug %q to plant: choose from %s", name, slices.Sorted(maps.Keys(plants)))
	}
	copies := map[string]string{}
	for _, change := range plants[name] {
		original := filepath.Join(root, change.file)
		from, copied := copies[original]
		if !copied {
			from, copies[original] = original, filepath.Join(dir, strings.ReplaceAll(change.file, "/", "-"))
		}
		source, err := os.ReadFile(from)
		if err != nil {
			return "", err
		}
		if found := strings.Count(string(source), change.old); found != 1 {
			return "", fmt.Errorf("the bug %q no longer applies: %s has this %d times, not once: %s", name, change.file, found, change.old)
		}
		if err := os.WriteFile(copies[original], []byte(strings.Replace(string(source), change.old, change.new, 1)), 0o644); err != nil {
			return "", err
		}
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{copies})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, overlay, 0o644)
}

func TestPlantedBugsStillApply(t *testing.T) {
	root, err := checkout.Root()
	if err != nil {
		t.Fatal(err)
	}
	for name := range plants {
		if _, err := plant(root, t.TempDir(), name); err != nil {
			t.Error(err)
		}
	}
}
